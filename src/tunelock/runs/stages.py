"""Records which runs are the stages of one chain, for its budget, its report and `cancel`."""

from dataclasses import asdict, dataclass
from typing import Self

from tunelock.runs.run import Run
from tunelock.store import open_store
from tunelock.store.records import peek_record, write_record
from tunelock.store.s3 import using_profile


@dataclass(frozen=True)
class StageLink:
    """One stage of a chain, and where its run is, once it has one."""

    name: str
    run: str | None = None
    store: str | None = None
    profile: str | None = None

    @classmethod
    def to(cls, name: str, run: Run) -> Self:
        return cls(name, run.id, run.store.url, run.store.profile)

    def open(self, beside: Run) -> Run | None:
        """Return the stage's run. `beside` is any run whose store is open already."""
        if self.run is None or self.store is None:
            return None
        if self.store == beside.store.url:
            return Run(beside.store, self.run)
        with using_profile(self.profile):
            return Run(open_store(self.store), self.run)


def stored_stages(run: Run) -> list[StageLink]:
    """Return the stages of the chain that a run was last part of. Other runs have none."""
    record = peek_record(run.store, run.paths.stages) or {}
    return [StageLink(**link) for link in record.get("stages", [])]


def chain_name(run: Run) -> str | None:
    """Return the name of the spec that a run is a stage of."""
    return (peek_record(run.store, run.paths.stages) or {}).get("name")


def save_stages(run: Run, name: str, links: list[StageLink]) -> None:
    """Record a chain with `run` and each of its other runs, so that any of them leads to all."""
    if stored_stages(run) == links:
        return
    record = {"name": name, "stages": [asdict(link) for link in links]}
    for each in filter(None, (link.open(run) for link in links)):
        if each.record:
            write_record(each.store, each.paths.stages, record)


def other_stages(run: Run, links: list[StageLink]) -> list[Run]:
    """Return the runs of a chain's stages, without `run` itself."""
    return [other for link in links if link.run != run.id and (other := link.open(run))]
