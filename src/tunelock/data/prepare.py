"""Turns a spec's `data` section into the JSON Lines files that a job reads."""

import re
import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tunelock.data.column_names import PART_OF, fold
from tunelock.data.profile import Profile
from tunelock.data.records import quoted_list
from tunelock.data.sources import LocatedSource
from tunelock.errors import InputError
from tunelock.spec.data import Data, DataSource

if TYPE_CHECKING:
    from tunelock.data.mixing import Mixed
    from tunelock.data.teacher import Teacher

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
    from tunelock.data.mixing import read_mixed
    from tunelock.data.profiling import add_findings
    from tunelock.data.reader import SourceReader
    from tunelock.data.sampling import hold_out
    from tunelock.data.teacher import with_answers

    out.mkdir(parents=True, exist_ok=True)
    profile = Profile(rows={})
    sets = {}
    with tempfile.TemporaryDirectory(dir=out) as scratch:
        for role in ("train", "eval", "validation"):
            if role not in located:
                continue
            takes_prompts = teacher is not None or (is_judged and role == "eval")
            new_reader = partial(SourceReader, data, method, role, takes_prompts=takes_prompts)
            mixed = read_mixed(located[role], data, new_reader, Path(scratch, role))
            sets[role] = mixed.rows
            _add_reading(profile, role, mixed, located[role].source, method)
            if data.stratify and role == "train" and not mixed.has_labels:
                raise InputError(
                    "`stratify` needs labels, and the training rows' answers are none: they are "
                    "missing or long, or there are over 100 different ones, or they seldom repeat.",
                    "Remove `stratify`.",
                )
        if data.holdout is not None:
            sets["train"], sets["eval"] = hold_out(
                sets["train"], data.holdout, data.seed, stratify=data.stratify
            )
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
    from tunelock.data.mixing import read_mixed
    from tunelock.data.reader import SourceReader

    new_reader = partial(SourceReader, data, method, "eval", section, takes_prompts=takes_prompts)
    with tempfile.TemporaryDirectory(dir=out) as scratch:
        mixed = read_mixed(located, data, new_reader, Path(scratch, "eval"))
        mixed.rows.save(out, "eval")
    return mixed.warnings


def _add_reading(
    profile: Profile, role: str, mixed: "Mixed", source: DataSource, method: str
) -> None:
    profile.read[role] = sum(each.limit + each.weight + each.kept for each in mixed.counts)
    profile.dropped[role] = sum(each.bad_rows for each in mixed.counts)
    profile.warnings += mixed.warnings
    if source.where or source.map or not source.path:
        profile.sources[role] = mixed.counts
    if role != "train":
        return
    for reader in mixed.readers:
        profile.columns |= {
            part: column for part, column in reader.columns.items() if part not in profile.columns
        }
        if method != "grpo" and (method != "script" or reader.columns):
            profile.unused_columns += [
                name for name in reader.unused_columns if name not in profile.unused_columns
            ]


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
