"""The result of `plan`."""

from typing import Any, Literal

from pydantic import BaseModel, computed_field

from tunelock.errors import InputError
from tunelock.findings import Finding
from tunelock.runs.costs import CostEstimate, EndpointCalls
from tunelock.runs.report import STEPS

Action = Literal["run", "attach", "cached", "skipped", "blocked", "unknown"]


class PlannedStep(BaseModel):
    """What one step would do, and why."""

    action: Action = "unknown"
    """What the step would do.

    `blocked` follows from a failed check, and `unknown` from one that could not be made.
    """
    why: list[str] = []
    """The reasons, such as the fields and files that differ from the last run."""


class Plan(BaseModel):
    """What `run` would do. `tunelock plan --json` prints the same fields."""

    run: str | None = None
    """The id that `run` would give, if all that its key covers could be read."""
    target: str
    """The name of the target that would run the job."""
    stage: str | None = None
    """The stage's name, if this is one of `stages`."""
    steps: dict[str, PlannedStep] = {name: PlannedStep() for name in STEPS}
    """What each step of the pipeline would do."""
    previous: str | None = None
    """This name's last run, if the planned one is new."""
    changes: list[str] = []
    """How the inputs differ from those of `previous`."""
    checks: list[Finding] = []
    """The result of each check that applies."""
    cost: CostEstimate | None = None
    """What the run may cost. None if no job that is billed would start or is under way."""
    endpoints: list[EndpointCalls] = []
    """The calls that `run` would make, in their order."""
    request: dict[str, Any] | None = None
    """If asked for: what the platform would be sent, with secrets masked."""

    stages: list["Plan"] = []
    """Each stage's own plan. `checks` and `cost` are then those of all, and the rest the last's."""

    @property
    def failures(self) -> list[Finding]:
        """The checks that have failed."""
        return [finding for finding in self.checks if finding.state == "failed"]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        """Whether no check has failed. Some may not have been made."""
        return not self.failures

    @property
    def exit_code(self) -> int:
        """What the command exits with."""
        return 0 if self.passed else InputError.exit_code
