"""The `classification` metric: which label an answer names, and the scores by label."""

from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean

from pydantic import BaseModel, ConfigDict

from tunelock.evaluation.scores import Answer, Scored

_MOST_INVENTED = 10


class LabelScore(BaseModel):
    """One model's precision, recall and F1 for one label."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    label: str
    """The label."""
    rows: int
    """How many held-out rows have this label."""
    right: int
    """On how many of them the model named it."""
    predicted: int
    """How often the model named it in all."""
    precision: float
    """`right` as a share of `predicted`."""
    recall: float
    """`right` as a share of `rows`."""
    f1: float
    """The harmonic mean of the two."""


class Classification(BaseModel):
    """One model's scores by label."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    macro_f1: float
    """The mean F1 of the labels that a held-out row has or the model named."""
    labels: list[LabelScore]
    """The scores of each label, the commonest first."""
    confusion: list[list[int]]
    """True labels by predicted labels, ordered as `labels`, and a last column for no label."""
    invented: int
    """How many answers named something that is no label. An empty answer is not among them."""
    invented_labels: dict[str, int]
    """The commonest of those answers."""


class Labels:
    """A task's labels. Case, spacing, and quotes or a full stop around one make no difference."""

    def __init__(self, names: Iterable[str]) -> None:
        self._by_spelling: dict[str, str] = {}
        for name in names:
            self._by_spelling.setdefault(_normalised(name), name.strip())

    @property
    def names(self) -> list[str]:
        return list(self._by_spelling.values())

    def named_by(self, text: str) -> str | None:
        """Return the label that a text names, or None if it names none."""
        return self._by_spelling.get(_normalised(text))

    def could_become(self, text: str, label: str) -> bool:
        """Return whether an answer that was cut could have gone on to name `label`."""
        return _normalised(label).startswith(_normalised(text) if text.strip("\"'`* \n") else "")


def classify(rows: Sequence[Scored], answers: Sequence[Answer], labels: Labels) -> Classification:
    """Tabulate one model's `answers` to the rows."""
    truth = [labels.named_by(row.reference) or row.reference for row in rows]
    pairs = Counter(zip(truth, (answer.label for answer in answers), strict=True))
    support, predicted = Counter(truth), Counter(answer.label for answer in answers)
    names = sorted({*support, *filter(None, predicted)}, key=lambda name: (-support[name], name))
    scores = [
        LabelScore(
            label=name,
            rows=support[name],
            right=pairs[name, name],
            predicted=predicted[name],
            precision=pairs[name, name] / (predicted[name] or 1),
            recall=pairs[name, name] / (support[name] or 1),
            f1=2 * pairs[name, name] / (predicted[name] + support[name]),
        )
        for name in names
    ]
    unnamed = ((answer.text or "").strip()[:80] for answer in answers if answer.label is None)
    invented = Counter(filter(None, unnamed))
    return Classification(
        macro_f1=fmean(score.f1 for score in scores),
        labels=scores,
        confusion=[[pairs[true, named] for named in (*names, None)] for true in names],
        invented=invented.total(),
        invented_labels=dict(invented.most_common(_MOST_INVENTED)),
    )


def _normalised(text: str) -> str:
    plain = " ".join(text.casefold().split())
    return plain.strip("\"'`* ").removesuffix(".").strip("\"'`* ") or plain
