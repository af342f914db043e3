"""Reads a data source in one pass, and writes its normalised rows with their metadata."""

import re
from collections import Counter
from contextlib import nullcontext
from hashlib import blake2b
from pathlib import Path
from typing import BinaryIO

from tunelock.data.column_names import fold
from tunelock.data.columns import Layout
from tunelock.data.filtering import RowFilter
from tunelock.data.formats.detection import read_records
from tunelock.data.formats.zip_archive import unzipped
from tunelock.data.json_values import encode_row
from tunelock.data.mapping import RowMapper
from tunelock.data.overlap import prompt_of
from tunelock.data.records import BadRow, DataFile, Records, Row, place
from tunelock.data.row_sets import FEEDBACK_LABELS, MAX_LABELS, RowSet, metadata_path, pack_metadata
from tunelock.data.shapes import Normaliser
from tunelock.data.sources import LocatedSource
from tunelock.data.turns import is_empty
from tunelock.data.unused_columns import UnclearColumn
from tunelock.errors import InputError
from tunelock.spec.data import Data
from tunelock.words import counted

_BAD_ROWS_SHOWN = 5
# After a bad row, reading goes this much further so that one message can list several.
_LOOK_AHEAD_ROWS = 2000
MAX_LABEL_CHARACTERS = 60
_BACKSLASH = ord("\\")
# A backspace or a form feed before letters, as \boxed and \frac become in JSON written by hand.
_LOST_BACKSLASH = re.compile(rb"(?<!\\)(?:\\\\)*\\[bf][a-z]")


class SourceReader:
    """Reads the files of one source for a role (train, eval or validation), with its warnings."""

    def __init__(
        self,
        data: Data,
        method: str,
        role: str,
        section: str = "data",
        *,
        takes_prompts: bool = False,
    ) -> None:
        self._role = role
        self._seed = data.seed
        self._drop = data.bad_rows == "drop"
        self._row_warnings: set[str] = set()
        self._normaliser = Normaliser(
            data,
            method,
            self._row_warnings.add,
            is_eval=role == "eval",
            section=section,
            takes_prompts=takes_prompts,
        )
        self._warning_counts: Counter[str] = Counter()
        self._first_places: dict[str, str] = {}
        self._bad_rows: list[tuple[str, BadRow]] = []
        self._files: list[tuple[str, str]] = []
        self._count = 0
        self._label_ids: dict[str, int] | None = {}
        self._layout: Layout | None = None
        self._seen_columns: dict[str, None] = {}
        self._used_columns: set[str] = set()
        self.columns: dict[str, str] = {}
        self.dropped = 0
        self.filtered = 0
        """Rows that `where` left out."""
        self.unmapped = 0
        """Rows for which `map` returned None."""
        self.warnings: list[str] = []

    @property
    def unused_columns(self) -> list[str]:
        """The columns from which nothing was taken."""
        unused = (name for name in self._seen_columns if name not in self._used_columns)
        return [name for name in unused if fold(name) not in self._normaliser.unused.filtered_by]

    def read(self, located: LocatedSource, path: Path) -> RowSet:
        """Write all usable rows to `path`."""
        source, shown = located.source, ", ".join(located.source.path)
        where = RowFilter(source.where) if source.where else None
        self._normaliser.unused.filtered_by = set(map(fold, source.where or ()))
        with (
            RowMapper(source.map, located.folder, self._seed)
            if source.map
            else nullcontext() as mapper,
            path.open("wb") as rows,
            metadata_path(path).open("wb") as metadata,
        ):
            for name, copy, options in located.fetch(self._role, self.warnings.append):
                with unzipped(
                    DataFile(copy, name, options, self._normaliser.columns.is_column)
                ) as file:
                    records = read_records(file)
                    if where or mapper:
                        records = (each for each in records if not is_empty(each[1]))
                    records = where.apply(records, file) if where else records
                    records = mapper.apply(records, file) if mapper else records
                    self._read_file(file, records, rows, metadata)
                self._files.append((file.name, file.unit))
                self.warnings += file.warnings
                if self._bad_rows and not self._drop:
                    raise self._bad_rows_error()
        self.filtered = where.left_out if where else 0
        self.unmapped = mapper.left_out if mapper else 0
        doubts = where.check(shown) if where else []
        self.warnings += doubts
        if not self._count:
            raise self._bad_rows_error() if self._bad_rows else self._no_rows_error(shown, doubts)
        self._summarise()
        return RowSet(path, self._count, self._files, list(self._label_ids or ()))

    def _no_rows_error(self, source: str, doubts: list[str]) -> InputError:
        if self.unmapped:
            return InputError(
                f"`map` returned None for every row of {source}.", "Have it return the row."
            )
        if self.filtered:
            hint = " ".join(doubts) or "A row must meet all of its conditions."
            return InputError(f"`where` leaves none of the rows of {source}.", hint)
        return InputError(f"{source} holds no rows.", "Check that it is the right file.")

    def _read_file(
        self, file: DataFile, records: Records, rows: BinaryIO, metadata: BinaryIO
    ) -> None:
        last_line, file_number = None, len(self._files)
        for line, row in records:
            if last_line is not None and line > last_line:
                return
            try:
                if isinstance(row, BadRow):
                    raise row
                shaped = self._normaliser.shape(row)
                encoded = encode_row(shaped)
            except UnclearColumn as unclear:
                if self._bad_rows and not self._drop:
                    return
                raise file.row_error(unclear, line) from None
            except BadRow as bad:
                self._row_warnings.clear()
                if is_empty(row):
                    continue
                self.dropped += 1
                if len(self._bad_rows) < _BAD_ROWS_SHOWN:
                    self._bad_rows.append((place(file.name, file.unit, line), bad))
                if not self._drop and last_line is None:
                    last_line = line + _LOOK_AHEAD_ROWS
                continue
            rows.write(encoded)
            prompt = _prompt_hash(shaped, encoded)
            label = 0 if self._label_ids is None else self._label_id(shaped, self._label_ids)
            metadata.write(pack_metadata(hash(encoded), prompt, file_number, line, label))
            self._count += 1
            layout = self._normaliser.layout
            # Optional columns are often empty in the first rows.
            if layout is not self._layout or not self._normaliser.used <= self.columns.keys():
                self._record_columns(row, shaped, layout)
            if _BACKSLASH in encoded and _lost_a_backslash(encoded):
                self._row_warnings.add(
                    "The text holds a control character where a command such as \\frac or "
                    "\\boxed may be meant. In JSON, write each backslash twice"
                )
            while self._row_warnings:
                self._row_warnings.remove(warning := min(self._row_warnings))
                self._warning_counts[warning] += 1
                self._first_places.setdefault(warning, place(file.name, file.unit, line))

    def _label_id(self, shaped: Row, ids: dict[str, int]) -> int:
        """Return the id of a row's answer. Long or varied answers are no labels, and all get 0."""
        label = self._label(shaped)
        if label is None or len(ids) > MAX_LABELS:
            self._label_ids = None
            return 0
        return ids.setdefault(label, len(ids))

    def _label(self, shaped: Row) -> str | None:
        if "feedback" in self._normaliser.used:
            return FEEDBACK_LABELS[shaped["desirable"]]
        if "completion" in self._normaliser.used and "messages" not in shaped:
            value = shaped.get("answer")
        elif self._normaliser.used and "messages" in shaped:
            value = shaped["messages"][-1]["content"]
        else:
            value = shaped.get("answer", self._normaliser.label)
        if not isinstance(value, str | int) or not 0 < len(str(value)) <= MAX_LABEL_CHARACTERS:
            return None
        return str(value)

    def _record_columns(self, row: Row, shaped: Row, layout: Layout) -> None:
        self._layout = layout
        if len(self._seen_columns) < 1000:
            self._seen_columns |= dict.fromkeys(row)
        self._used_columns |= layout.templated | shaped.keys()
        self._used_columns |= {path.split(".")[0] for path in layout.paths.values()}
        for part in sorted(self._normaliser.used):
            ambiguous = layout.ambiguous.get(part, [])
            column = layout.columns.get(part) or layout.paths.get(part) or " or ".join(ambiguous)
            self.columns.setdefault(part, column or "(template)")
            self._used_columns |= {column, *ambiguous}

    def _bad_row_lines(self) -> list[str]:
        places: dict[str, list[str]] = {}
        for where, bad in self._bad_rows:
            places.setdefault(str(bad), []).append(where)
        lines = []
        for cause, (first, *others) in places.items():
            also = ", ".join(where.rpartition(", ")[2] for where in others)
            lines.append(f"{first}: {cause}" + (f" The same goes for {also}." if others else ""))
        return lines

    def _bad_rows_error(self) -> InputError:
        lines = self._bad_row_lines()
        if not self._count and len(lines) == 1 and self.dropped > 1:
            where, bad = self._bad_rows[0]
            none_usable = f"None of the {self.dropped:,} rows read can be used."
            return InputError(f"{where}: {bad}", none_usable)
        if self.dropped > len(self._bad_rows):
            lines.append(f"At least {counted(self.dropped)} cannot be used.")
        hint = "To leave bad rows out, set `bad_rows: drop` (or pass --drop-bad-rows)."
        return InputError("\n".join(lines), hint if self._count else "")

    def _summarise(self) -> None:
        for warning, count in self._warning_counts.items():
            more = f" and {counted(count - 1, 'more row')}" if count > 1 else ""
            self.warnings.append(f"{self._first_places[warning]}{more}: {warning}.")
        if self.dropped:
            dropped, total = counted(self.dropped, "bad row"), self.dropped + self._count
            self.warnings.append(f"Dropped {dropped} of {total:,} from the {self._role} data.")
            self.warnings += self._bad_row_lines()


def _lost_a_backslash(encoded: bytes) -> bool:
    return (b"\\f" in encoded or b"\\b" in encoded) and bool(_LOST_BACKSLASH.search(encoded))


def _prompt_hash(shaped: Row, encoded: bytes) -> bytes:
    """Hash a prompt, whatever its case and spacing. Holdouts rest on it, so it must not change."""
    if (prompt := prompt_of(shaped)) is not None:
        encoded = " ".join(prompt.casefold().split()).encode()
    return blake2b(encoded, digest_size=8).digest()
