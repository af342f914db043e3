"""The data profile: row counts, duplicates, overlap, labels and warnings."""

from pydantic import BaseModel


class Overlap(BaseModel):
    """Counts the held-out rows whose prompt is also trained on."""

    exact: int
    near: int
    """Further rows that differ from a training row in case, punctuation or a few words."""
    compared: int
    """How many held-out rows were searched for near copies."""
    warnings: list[str] = []
    """Those of the profile's warnings that are about this overlap."""


class SourceCounts(BaseModel):
    """How many rows one source held, how many each of its keys left out, and how many it gave."""

    source: str
    read: int
    where: int
    map: int
    bad_rows: int
    limit: int
    weight: int
    kept: int

    def __str__(self) -> str:
        steps = self.model_dump(exclude={"source", "read", "kept"})
        left_out = ", ".join(f"{count:,} by {key}" for key, count in steps.items() if count)
        kept = f"{self.source}: {self.kept:,} of {self.read:,}"
        return f"{kept} (left out: {left_out})" if left_out else kept


class Profile(BaseModel):
    """Statistics of the prepared rows. Mappings are by role: train, eval, validation."""

    rows: dict[str, int]
    read: dict[str, int] = {}
    """Usable rows in the files, before `limit`, `weight` and `holdout`."""
    sources: dict[str, list[SourceCounts]] = {}
    """What became of each source's rows, for a role with `where`, `map` or several sources."""
    dropped: dict[str, int] = {}
    """Bad rows left out under `bad_rows: drop`."""
    taught: dict[str, int] = {}
    """Rows whose answer is the teacher's."""
    left_out: dict[str, dict[str, int]] = {}
    """Rows left out for the teacher's reply: cut, empty, refused, failed or unreadable."""
    duplicates: dict[str, int] = {}
    """Rows that repeat an earlier one."""
    overlap: dict[str, Overlap] = {}
    labels: dict[str, dict[str, int]] = {}
    """How often each answer occurs, where there are few enough to be labels."""
    columns: dict[str, str] = {}
    """The column from which each part of a training row was taken."""
    unused_columns: list[str] = []
    warnings: list[str] = []
