"""The costs that plans and reports show, in US dollars."""

from collections.abc import Iterator

from pydantic import BaseModel

from tunelock.words import counted, duration


def dollars(amount: float) -> str:
    """Format an amount, with enough digits that a small one does not read as zero."""
    digits = 2 if amount >= 0.095 or amount < 0.00005 else 3 if amount >= 0.0095 else 4
    return f"${amount:,.{digits}f}"


def format_price(hourly: float, machine: str, origin: str) -> str:
    amount = f"{hourly:,.3f}".removesuffix("0")
    return f"${amount} an hour for {machine} (from {origin})"


class Spending(BaseModel):
    """What a run's jobs, or a sweep's, have cost so far, in US dollars."""

    spent: float | None = None
    """The cost of the jobs that have ended. None if a job's price is unknown."""
    budget: float | None = None
    """The most that may be spent. None without a budget."""
    reserved: float | None = 0
    """The most that the other jobs can add. None if nothing bounds it."""
    unbilled: int = 0
    """How many ended jobs have no known bill. `spent` holds their worst case."""
    tokens: float = 0
    """The part of `spent` that went to endpoints."""
    is_exact: bool = True
    """False if `spent` holds the worst case of calls that a killed process had under way."""
    sweep: str | None = None
    """The sweep whose runs share `budget`, if there is one."""

    def lines(self) -> Iterator[str]:
        if self.spent is None:
            yield "Cost: unknown, since a job has no known price. Give its target a 'price'."
            return
        text = f"Cost: {'at most ' * bool(self.unbilled or not self.is_exact)}{dollars(self.spent)}"
        if self.budget is not None:
            whose = "its sweep's" if self.sweep else "the"
            text += f" of {whose} budget of {dollars(self.budget)}"
        if self.tokens:
            text += f", with {dollars(self.tokens)} for endpoints"
        if self.reserved is None:
            text += ", and a job has not ended"
        elif self.reserved:
            text += f", and up to {dollars(self.reserved)} more for what has not ended"
        if self.unbilled:
            text += f" (no bill is known for {counted(self.unbilled, 'job')})"
        yield text


class EndpointCalls(BaseModel):
    """The calls that a run would make to one endpoint for one purpose."""

    endpoint: str
    """Its name under `endpoints`."""
    url: str
    """Where the calls go."""
    purpose: str
    """`teacher`, `controls`, `reward`, `baseline` or `judge`."""
    sends: str
    """Which rows leave the machine."""
    calls: int
    """How many calls would be made."""
    cached: int = 0
    """How many further requests have their replies in the store."""
    most: float | None = None
    """The most that the calls can cost. None if the endpoint has no price."""

    def lines(self) -> Iterator[str]:
        cached = f" ({self.cached:,} cached)" if self.cached else ""
        cost = "with no price given" if self.most is None else f"at most {dollars(self.most)}"
        calls = f"{counted(self.calls, 'call')} to {self.endpoint}{cached}"
        yield f"{self.purpose.capitalize()}: {calls}, {cost}"
        if self.calls:
            yield f"  Sent to {self.url}: {self.sends}"


class CostEstimate(BaseModel):
    """What a run may cost, in US dollars, before it starts."""

    hourly: float | None = None
    """The price of an hour, for all machines of the training job together."""
    most: float | None = None
    """The worst case, with every attempt and the evaluation. None if nothing bounds it."""
    estimate: float | None = None
    """The likely cost, scaled from the run `like`. None if no similar run has finished."""
    budget: float | None = None
    """The most that may be spent. None without a budget."""
    machine: str = ""
    """The kind of machine that is priced."""
    origin: str = ""
    """Where the price comes from, or why it is unknown."""
    bound: str = ""
    """What limits the cost to `most`, or why nothing does."""
    spent: float = 0
    """What the budget has paid for already."""
    estimate_seconds: float | None = None
    """How long the training job is likely to take."""
    like: str | None = None
    """The run that the estimate is scaled from."""

    def lines(self) -> Iterator[str]:
        if self.hourly is None:
            yield f"Price: unknown for {self.machine}: {self.origin}. Give the target a 'price'."
            return
        yield f"Price: {format_price(self.hourly, self.machine, self.origin)}"
        most = "no limit" if self.most is None else f"at most {dollars(self.most)}"
        spent = f", of which {dollars(self.spent)} is spent" if self.spent else ""
        yield f"Cost: {most} ({self.bound}){spent}"
        if self.estimate is None or self.estimate_seconds is None:
            yield "Estimate: none, until a similar run has been timed on this type of machine"
            return
        is_over = self.budget is not None and self.estimate > self.budget
        yield (
            f"Estimate: about {dollars(self.estimate)} and {duration(self.estimate_seconds)} of "
            f"training, scaled from {self.like}{'. That is over the budget' * is_over}"
        )
