"""Computes the profile's duplicates, train/test overlap and label balance."""

import re
from collections.abc import Iterator
from itertools import chain

import numpy as np

from tunelock.data.grouping import NO_ROW, Block, merge_groups, row_groups
from tunelock.data.overlap import NearCopies, read_words
from tunelock.data.profile import Overlap, Profile
from tunelock.data.records import quoted
from tunelock.data.row_sets import FEEDBACK_LABELS, RowSet
from tunelock.words import counted

_IMBALANCED_SHARE = 0.8
_SHEET_ERROR = re.compile(r"#(N/A|NAME\?|(REF|VALUE|NUM|NULL|DIV/0|SPILL|CALC|ERROR)!)")


def add_findings(profile: Profile, sets: dict[str, RowSet]) -> None:
    """Fill in a profile's statistics, and add a warning for each that looks wrong."""
    for role, rows in sets.items():
        _count_duplicates(profile, role, rows)
        _count_labels(profile, role, rows)
        if role != "train":
            _count_overlap(profile, role, rows, sets["train"])


def _count_duplicates(profile: Profile, role: str, rows: RowSet) -> None:
    distinct, example = 0, None
    for groups in rows.groups("hash"):
        distinct += len(groups)
        example = _earliest(groups[groups["size"] > 1], example)
    profile.duplicates[role] = count = rows.count - distinct
    if example:
        repeat, original = map(rows.place, example)
        profile.warnings.append(
            f"The {role} data has {counted(count, 'duplicate row')} among {rows.count:,}, all "
            f"kept: {repeat} repeats {original}."
        )


def _count_labels(profile: Profile, role: str, rows: RowSet) -> None:
    if not rows.label_names:
        return
    counts = zip(rows.label_names, rows.count_by("label", len(rows.label_names)), strict=True)
    labels = {name: count for name, count in sorted(counts, key=lambda pair: -pair[1]) if count}
    # Answers that seldom repeat are not labels.
    if len(labels) * 2 > rows.count:
        return
    profile.labels[role] = labels
    _warn_of_stray_labels(profile, role, rows, labels)
    commonest, count = next(iter(labels.items()))
    if rows.count < 10 or count < _IMBALANCED_SHARE * rows.count:
        return
    if labels.keys() <= set(FEEDBACK_LABELS):
        (rarer,) = set(FEEDBACK_LABELS) - {commonest}
        remedy = f"Add {rarer} ones"
        if role == "train" and rarer in labels:
            remedy += f", or set train.args.{rarer}_weight to about {count / labels[rarer]:.0f}"
        profile.warnings.append(
            f"{count / rows.count:.0%} of the {role} rows are {commonest}. {remedy}."
        )
    else:
        profile.warnings.append(
            f"The answer is {quoted(commonest)} in {count / rows.count:.0%} of the {role} rows, "
            "so a model that always gives it would score as much."
        )


def _warn_of_stray_labels(
    profile: Profile, role: str, rows: RowSet, labels: dict[str, int]
) -> None:
    """Warn of misspelt labels. `labels` has the commonest first, which is taken to be right."""
    usual: dict[str, str] = {}
    for label, count in labels.items():
        twin = usual.setdefault(" ".join(label.casefold().split()), label)
        if _SHEET_ERROR.fullmatch(label.strip()):
            fault = "is a spreadsheet's error"
        elif twin != label:
            fault = f"differs from {quoted(twin)} only in case or spacing"
        else:
            continue
        first = rows.find("label", rows.label_names.index(label))
        profile.warnings.append(
            f"{rows.place(first)}: the answer {quoted(label)} {fault}, and was kept in "
            f"{counted(count, f'{role} row')}."
        )


def _count_overlap(profile: Profile, role: str, rows: RowSet, train: RowSet) -> None:
    index = NearCopies(read_words(rows.path))
    near = index.search(read_words(train.path))
    compared = rows.metadata(0, index.compared)["prompt"]
    is_exact = np.zeros(len(compared), np.bool_)
    exact, example = 0, None
    for groups in _shared_prompts(rows, train):
        exact += int(groups["size"].sum())
        is_exact |= np.isin(compared, groups["key"])
        example = _earliest(groups, example)
    near = {held: trained for held, trained in near.items() if not is_exact[held]}
    overlap = profile.overlap[role] = Overlap(exact=exact, near=len(near), compared=index.compared)
    if example:
        held, trained = example
        overlap.warnings.append(
            f"The training data holds the prompt of {exact:,} of the "
            f"{counted(rows.count, f'{role} row')}, and this overlap flatters the score: "
            f"{rows.place(held - train.count)} matches {train.place(trained)}."
        )
    if near:
        held = min(near)
        overlap.warnings.append(
            f"The training data holds a near copy of {len(near):,} of the "
            f"{counted(index.compared, f'{role} row')} compared, and this overlap may flatter "
            f"the score: {rows.place(held)} resembles {train.place(near[held])}."
        )
    profile.warnings += overlap.warnings


def _shared_prompts(rows: RowSet, train: RowSet) -> Iterator[Block]:
    """Yield a group for each prompt that both sets hold, numbering `rows` after `train`.

    Its size counts the held-out rows. Its first row is trained on, and its second is held out.
    """

    def trained() -> Iterator[Block]:
        for groups in train.groups("prompt"):
            groups["size"], groups["second"] = 0, NO_ROW
            yield groups

    both = chain(trained(), row_groups(rows.column("prompt"), start=train.count))
    for groups in merge_groups(both, train.count + rows.count, rows.path.parent):
        if len(shared := groups[(groups["first"] < train.count) & (groups["size"] > 0)]):
            yield shared


def _earliest(groups: Block, so_far: tuple[int, int] | None) -> tuple[int, int] | None:
    """Return the earliest second row of any group, with that group's first."""
    if not len(groups):
        return so_far
    group = groups[groups["second"].argmin()]
    found = int(group["second"]), int(group["first"])
    return min(found, so_far or found)
