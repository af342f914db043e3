"""Turns a spec's `data` section into the JSON Lines files that a job reads."""

import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from tunelock.data.column_names import PART_OF, fold
from tunelock.data.profile import Profile
from tunelock.data.records import quoted_list
from tunelock.data.sources import LocatedSource
from tunelock.spec.data import Data

if TYPE_CHECKING:
    from tunelock.data.teacher import Teacher

__all__ = ["READER_VERSION", "Profile", "prepare", "prepare_held_out"]

READER_VERSION = 4
"""Raise it when the same files could give other rows for a spec that already works."""

# Leaving one of these out probably changes the task, unlike an id or a date.
_MEANINGFUL_COLUMNS = (
    "reasoning.*|rationale|explanation|thinking|thoughts?|(complex)?cot|summary|translation|"
    "sentiment|intent|role"
)


def prepare(
    data: Data,
    method: str,
    located: Mapping[str, LocatedSource],
    out: Path,
    teacher: "Teacher | None" = None,
    is_judged: bool = False,
) -> Profile:
    """Write train.jsonl, and eval.jsonl and validation.jsonl if there are such rows, to `out`.

    `teacher` answers the rows that have no answer. With `is_judged`, those of `eval` need none.
    """
    # These load numpy, which a run that finds its data cached should not wait for.
    from tunelock.data.profiling import add_findings
    from tunelock.data.reader import SourceReader
    from tunelock.data.sampling import hold_out, sample
    from tunelock.data.teacher import with_answers

    out.mkdir(parents=True, exist_ok=True)
    profile = Profile(rows={})
    sets = {}
    with tempfile.TemporaryDirectory(dir=out) as scratch:
        for role in ("train", "eval", "validation"):
            if role not in located:
                continue
            takes_prompts = teacher is not None or (is_judged and role == "eval")
            reader = SourceReader(data, method, role, takes_prompts=takes_prompts)
            rows = reader.read(located[role], Path(scratch, role))
            profile.read[role], profile.dropped[role] = rows.count, reader.dropped
            profile.warnings += reader.warnings
            sets[role] = sample(rows, located[role].source.limit, data.seed)
            if role == "train":
                profile.columns = reader.columns
                if method in ("sft", "dpo") or (method == "script" and reader.columns):
                    profile.unused_columns = reader.unused_columns
        if data.holdout is not None:
            sets["train"], sets["eval"] = hold_out(sets["train"], data.holdout, data.seed)
        if teacher:
            sets = with_answers(sets, method, teacher, profile)
        _warn_of_unused_columns(profile, data, method)
        add_findings(profile, sets)
        for role, rows in sets.items():
            rows.save(out, role)
            profile.rows[role] = rows.count
    profile.warnings = list(dict.fromkeys(profile.warnings))
    return profile


def prepare_held_out(
    data: Data,
    method: str,
    located: LocatedSource,
    out: Path,
    section: str = "evaluate",
    takes_prompts: bool = False,
) -> list[str]:
    """Write an evaluation suite's own rows to eval.jsonl in `out`, and return the warnings."""
    from tunelock.data.reader import SourceReader
    from tunelock.data.sampling import sample

    reader = SourceReader(data, method, "eval", section, takes_prompts=takes_prompts)
    with tempfile.TemporaryDirectory(dir=out) as scratch:
        rows = reader.read(located, Path(scratch, "eval"))
        sample(rows, located.source.limit, data.seed).save(out, "eval")
    return reader.warnings


def _warn_of_unused_columns(profile: Profile, data: Data, method: str) -> None:
    if method == "script" and profile.unused_columns and not (data.columns or data.template):
        profile.warnings.append(
            f"The rows were normalised, which leaves out {quoted_list(profile.unused_columns)}. To "
            "give your program the file as it is, name it under `train.inputs`."
        )
        return
    if data.columns or data.template or {"messages", "chosen"} & profile.columns.keys():
        return
    meaningful = [
        name
        for name in profile.unused_columns
        if re.fullmatch(_MEANINGFUL_COLUMNS, fold(name))
        or PART_OF.get(fold(name)) in ("prompt", "completion", "label")
    ]
    if meaningful:
        profile.warnings.append(
            f"Nothing in {quoted_list(meaningful)} is trained on; the rows come from "
            f"{quoted_list(profile.columns.values())}. To change that, set `columns` or a "
            "`template`."
        )
