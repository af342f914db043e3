"""What is stored about each suite before the training, and read by the evaluation after it."""

from pydantic import BaseModel, ConfigDict, Field

from tunelock.store.records import Record


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True, populate_by_name=True, defer_build=True)

    def to_json(self) -> Record:
        return self.model_dump(by_alias=True, exclude_unset=True)


class StagedBaseline(_Stored):
    """The baseline that a suite names. With no field set, it is the base model."""

    name: str | None = None
    model: Record | None = None
    """A reference that a job can load."""
    metrics: Record | None = None
    """What the baseline's run reported, where the metric is a program's own number."""


class FewShot(_Stored):
    """What the base model is shown when it is asked a second time, so that it knows the format."""

    examples: list[Record]
    labels: list[str]


class StagedBenchmark(_Stored):
    """An lm-eval task that has passed its trial."""

    options: Record
    """As in `recipes/lm_eval_tasks.py`, with lm-eval's `version`."""
    files: Record | None
    """A reference to a local task's files."""
    lower_is_better: bool


class StagedSuite(_Stored):
    """One suite's inputs. Where the metric is a program's own number, it has no rows."""

    metric: str
    baseline: StagedBaseline = Field(
        default=StagedBaseline(), validation_alias="rival", serialization_alias="rival"
    )
    rows: str = ""
    """The tree that holds its rows as `eval.jsonl`."""
    overlapping: list[int] = []
    """The positions of the rows that the training data holds too."""
    code: str | None = None
    """The tree that holds a custom metric's source."""
    labels: list[str] = []
    examples: list[Record] = []
    """The training rows that `shots` asks for."""
    few_shot: FewShot | None = None
    endpoints: str | None = None
    """A hash of the settings of the endpoints that it calls."""
    is_taught: bool = False
    """Whether some of its references are the teacher's answers."""
    benchmark: StagedBenchmark | None = None


def staged_suites(result: Record) -> dict[str, StagedSuite]:
    """Return the suites in a result of `SuitesStep`, by name."""
    return {name: StagedSuite(**suite) for name, suite in result.get("suites", {}).items()}
