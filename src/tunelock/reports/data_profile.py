"""Profiles a data file outside any run, for `tunelock data`."""

from pathlib import Path

from tunelock.data.prepare import prepare
from tunelock.data.profile import Profile
from tunelock.data.sources import locate
from tunelock.data.tokens import TokenReport, measure_tokens
from tunelock.spec.data import Data
from tunelock.words import listed


def profile_data(
    section: Data, method: str, folder: Path, model: str | None, max_length: int | None
) -> tuple[Profile, TokenReport | None]:
    """Prepare the rows in `folder`. Return their profile and, with `model`, their token lengths."""
    located = {
        role: locate(source, Path.cwd(), lambda _ref, resolve: resolve())
        for role, source in (("train", section.train), ("eval", section.eval))
        if source is not None
    }
    profile = prepare(section, method, located, folder)
    if not model:
        return profile, None
    # It imports the stores and the backends, which a plain profile does not need.
    from tunelock.staging.model import tokenizer_folder

    tokens = measure_tokens(folder, method, tokenizer_folder(model, Path.cwd()), max_length)
    profile.warnings += tokens.warnings
    return profile, tokens


def profile_lines(profile: Profile, tokens: TokenReport | None) -> list[tuple[str, str]]:
    """Return the heading and the text of each line of a profile."""

    def by_role(counts: dict[str, int]) -> str:
        return ", ".join(f"{count:,} {role}" for role, count in counts.items())

    lines = [("Rows", by_role(profile.rows))]
    if profile.read != profile.rows:
        lines.append(("Read", by_role(profile.read)))
    for role, sources in profile.sources.items():
        lines += [("Source", f"{source} for {role}") for source in sources]
    if any(profile.dropped.values()):
        lines.append(("Dropped", by_role(profile.dropped)))
    if profile.columns:
        parts = [f"{part} from '{column}'" for part, column in profile.columns.items()]
        lines.append(("Columns", ", ".join(parts)))
    if profile.unused_columns:
        lines.append(("Unused", ", ".join(profile.unused_columns[:20])))
    lines.append(("Duplicates", by_role(profile.duplicates)))
    for role, overlap in profile.overlap.items():
        lines.append(("Overlap", f"{overlap.exact:,} exact, {overlap.near:,} near in {role}"))
    for role, labels in profile.labels.items():
        shares = [f"{name!r} {count / profile.rows[role]:.0%}" for name, count in labels.items()]
        lines.append(("Labels", f"{listed(shares)} in {role}"))
    if tokens is not None:
        lengths = tokens.lengths
        spread = f"median {lengths.median:,}, 95% within {lengths.p95:,}, longest {lengths.max:,}"
        lines.append(("Tokens", f"{lengths.total:,} in all; {spread}"))
        if tokens.max_length is not None:
            lines.append(("Too long", f"{tokens.cut:,} cut, {tokens.lost:,} with no answer left"))
    return lines
