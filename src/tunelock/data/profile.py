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


class Profile(BaseModel):
    """Statistics of the prepared rows. Mappings are by role: train, eval, validation."""

    rows: dict[str, int]
    read: dict[str, int] = {}
    """Usable rows in the files, before `limit` and `holdout`."""
    dropped: dict[str, int] = {}
    """Bad rows left out under `bad_rows: drop`."""
    taught: dict[str, int] = {}
    """Rows whose answer is the teacher's."""
    left_out: dict[str, dict[str, int]] = {}
    """Rows left out for the teacher's reply: `cut`, `empty`, `refused` or `unreadable`."""
    duplicates: dict[str, int] = {}
    """Rows that repeat an earlier one."""
    overlap: dict[str, Overlap] = {}
    labels: dict[str, dict[str, int]] = {}
    """How often each answer occurs, where there are few enough to be labels."""
    columns: dict[str, str] = {}
    """The column from which each part of a training row was taken."""
    unused_columns: list[str] = []
    warnings: list[str] = []
