"""Applies a source's `where`: it keeps the rows whose columns hold the wanted values."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from decimal import Decimal
from functools import lru_cache
from typing import Any

from tunelock.data.columns import look_up
from tunelock.data.records import BadRow, DataFile, Records, Row, quoted, quoted_list
from tunelock.errors import InputError, nearest_word
from tunelock.spec.fields import Spelled

# Digits alone stay text, as 007 must. A comma before three digits may separate thousands.
_DECIMAL = re.compile(r"-?\d+(?=\D)(?:(?:\.|,(?!\d{3}$))\d+)?(?:[eE][-+]?\d\d?)?", re.ASCII)
_MOST_VALUES_SEEN = 200


class RowFilter:
    """Filters the rows of one source, and counts those that it leaves out."""

    def __init__(self, where: Mapping[str, Sequence[str | None]]) -> None:
        self._conditions = [_Condition(column, values) for column, values in where.items()]
        self.left_out = 0

    def apply(self, records: Records, file: DataFile) -> Records:
        for line, row in records:
            try:
                # No condition is skipped, so that each can tell which values it has met.
                is_kept = isinstance(row, BadRow) or all([c.holds(row) for c in self._conditions])  # noqa: C419
            except InputError as error:
                raise file.row_error(error, line) from None
            if is_kept:
                yield line, row
            else:
                self.left_out += 1

    def check(self, source: str) -> list[str]:
        """Refuse a column that no row has, and return warnings of values that look misspelt."""
        for condition in self._conditions:
            if condition.absence and not condition.is_found:
                raise InputError(f"{source}: {condition.absence.message}", condition.absence.hint)
        return [f"{source}: {text}" for each in self._conditions for text in each.warnings()]


class _Condition:
    def __init__(self, column: str, values: Sequence[str | None]) -> None:
        self._column = column
        self._wanted = {_comparable(value or "") for value in values}
        self._listed = {(value or "").strip() for value in values}
        self._spellings: dict[str, str] = {}
        self._seen: dict[str, None] = {}
        self.is_found = False
        self.absence: BadRow | None = None

    def holds(self, row: Row) -> bool:
        try:
            value = look_up(row, self._column, "`where`")
            self.is_found = True
        except BadRow as absence:
            # JSON Lines and Parquet leave out a key where a table has an empty cell.
            value, self.absence = None, self.absence or absence
        spelling = value if isinstance(value, str) else self._as_text(value)
        text = _comparable(spelling)
        is_wanted = text in self._wanted
        if is_wanted and "." in text and _DECIMAL.fullmatch(spelling):
            self._require_one_spelling(text, spelling)
        if is_wanted or len(self._seen) < _MOST_VALUES_SEEN:
            self._seen[text] = None
        return is_wanted

    def _require_one_spelling(self, number: str, spelling: str) -> None:
        """Refuse a column with both 1.1 and 1.10, which as versions or codes are not the same."""
        both = {self._spellings.setdefault(number, spelling), spelling}
        if len(both) > 1 and not both <= self._listed:
            raise InputError(
                f"{quoted(self._column)} holds both {quoted_list(sorted(both))}, which `where` "
                "takes for one number.",
                "If they are, list both. If not, choose the rows with `map`.",
            )

    def _as_text(self, value: Any) -> str:
        if isinstance(value, dict | list):
            raise InputError(
                f"`where` compares single values, and {quoted(self._column)} is {quoted(value)}.",
                "Name a part of it, as in tags.0, or choose the rows with `map`.",
            )
        return "" if value is None else value.spelling if isinstance(value, Spelled) else str(value)

    def warnings(self) -> list[str]:
        column, found = quoted(self._column), []
        for wanted in sorted(self._wanted):
            twins = [s for s in self._seen if _loosely(s) == _loosely(wanted)]
            if others := [twin for twin in twins if twin not in self._wanted]:
                found.append(
                    f"`where` left out the rows whose {column} is {quoted_list(others)}, which "
                    f"differs from {quoted(wanted)} only in case or a final mark."
                )
            elif not twins and self._seen:
                nearest = nearest_word(wanted, list(self._seen))
                hint = f"Did you mean {quoted(nearest)}?" if nearest else ""
                found.append(
                    f"`where` found no row whose {column} is {quoted(wanted)}. "
                    + (hint or f"It holds {quoted_list(self._seen)}.")
                )
        return found


def _loosely(text: str) -> str:
    return text.casefold().rstrip(".,;:!") or text


@lru_cache(maxsize=256)
def _comparable(text: str) -> str:
    """Spell a value as all formats do: a sheet writes TRUE and 0.50, and pandas 5.0 for 5."""
    text = unicodedata.normalize("NFKC", text.strip())
    if _DECIMAL.fullmatch(text):
        whole, _, fraction = f"{Decimal(text.replace(',', '.')):f}".partition(".")
        return f"{whole}.{fraction.rstrip('0')}".removesuffix(".")
    return text.lower() if text.lower() in ("true", "false") else text
