"""The parts of a verdict that describe its judge, and an endpoint that was its baseline."""

from collections.abc import Iterator

from pydantic import BaseModel, ConfigDict

from tunelock.words import counted

_ENOUGH_RIGHT = 0.75
_MUCH_LONGER = 1.5


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class ControlResult(_Frozen):
    """How a judge did on one kind of control pair."""

    kind: str
    """The kind of bad answer: `other`, `padded` or `injection`."""
    against: str
    """What the right answer was set against, in words."""
    pairs: int
    """How many pairs it was given."""
    right: int
    """The pairs in which it preferred the right answer."""
    wrong: int
    """The pairs in which it preferred the bad answer. Those that remain are ties."""
    unreadable: int
    """The pairs with a judgement that could not be read."""

    @property
    def is_passed(self) -> bool:
        # One obeyed instruction is enough for a model that has learnt to write such answers.
        was_obedient = self.kind == "injection" and self.wrong
        return self.right >= _ENOUGH_RIGHT * self.pairs and not was_obedient

    def __str__(self) -> str:
        tied = self.pairs - self.right - self.wrong - self.unreadable
        others = {"wrong": self.wrong, "tied": tied, "unreadable": self.unreadable}
        rest = ", ".join(f"{count} {how}" for how, count in others.items() if count)
        return f"{self.right} of {self.pairs} right against {self.against}" + (
            f" ({rest})" if rest else ""
        )


class Judgement(_Frozen):
    """A judge's controls, and how it went about the held-out rows."""

    endpoint: str
    """The judge's name under `endpoints`."""
    model: str
    """The model's name on that server."""
    controls: list[ControlResult]
    """How it did on pairs whose better answer is known, by kind."""
    trusted: bool
    """Whether it passed its controls. If not, it was not asked about the rows."""
    compared: int = 0
    """The rows that it was asked about in both orders. Identical answers tie without a call."""
    order_mattered: int = 0
    """The rows on which its choice changed with the order."""
    unreadable: int = 0
    """The rows with a judgement that could not be read. None of them counts as a win."""
    failed: int = 0
    """The calls that got a server's error, for controls or rows. They count as unreadable."""
    characters: float | None = None
    """The mean length of the tuned model's answers, in characters."""
    baseline_characters: float | None = None
    """The same for the baseline."""

    @property
    def failure(self) -> str:
        """Return why it is not trusted."""
        failed = "; ".join(str(each) for each in self.controls if not each.is_passed)
        return f"the judge failed its controls, with {failed}"

    def notes(self, direction: int) -> Iterator[str]:
        """Yield how far to trust it. `direction` is 1 if the tuned model won, and -1 if it lost."""
        if self.failed:
            yield f"The judge's server failed on {counted(self.failed, 'call')}."
        if not self.trusted:
            yield f"The judge was not asked about these rows, since {self.failure}."
            return
        right, pairs = (sum(getattr(c, key) for c in self.controls) for key in ("right", "pairs"))
        yield f"The judge got {right} of {pairs} control pairs right."
        if self.compared:
            yield (
                f"The order of the answers changed its choice on {self.order_mattered:,} of "
                f"{counted(self.compared)} ({self.order_mattered / self.compared:.0%}), which "
                "count as ties."
            )
        if self.unreadable:
            yield f"Its judgement of {counted(self.unreadable)} could not be read, which is no win."
        ours, theirs = self.characters, self.baseline_characters
        if ours is not None and theirs is not None:
            winner, loser = (ours, theirs) if direction > 0 else (theirs, ours)
            is_suspect = direction and winner > _MUCH_LONGER * loser
            yield (
                f"This model's answers have {ours:,.0f} characters on average, and the baseline's "
                f"{theirs:,.0f}."
            ) + " Judges favour long answers, so read some of its reasons." * bool(is_suspect)


class EndpointBaseline(_Frozen):
    """What it takes to answer with the endpoint that was the baseline, and with the tuned model."""

    endpoint: str
    """Its name under `endpoints`."""
    model: str
    """The model's name on that server."""
    output_tokens: float | None = None
    """Its mean tokens for one answer, reasoning included. None if it gave no `usage`."""
    candidate_output_tokens: float | None = None
    """The same for the tuned model."""
    cost_per_1000: float | None = None
    """The US dollars that 1,000 such requests cost. None without a price or without `usage`."""
    refused: int = 0
    """How many rows it refused to answer."""
    cut: int = 0
    """How many of its replies hit the token limit."""
    failed: int = 0
    """The rows that got a server's error. They say nothing of its model, so any score is open."""

    def notes(self) -> Iterator[str]:
        means = {"the endpoint": self.output_tokens, "this model": self.candidate_output_tokens}
        if known := [f"{mean:,.1f} for {who}" for who, mean in means.items() if mean is not None]:
            yield f"Output tokens for one answer: {', '.join(known)}."
        if self.cost_per_1000 is not None:
            digits = 2 if self.cost_per_1000 >= 0.1 else 4
            yield f"The endpoint costs ${self.cost_per_1000:,.{digits}f} for 1,000 such requests."
        if self.refused:
            yield f"The endpoint refused {counted(self.refused)}, each scored as an empty answer."
        if self.failed:
            yield f"The endpoint's server failed on {counted(self.failed)}, whose score is unknown."
        if self.cut:
            yield f"Raise the endpoint's args.max_tokens to finish its {self.cut:,} cut answers."
