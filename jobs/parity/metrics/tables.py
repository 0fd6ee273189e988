"""Rows of numbers: CSV and its kin under a header, and bare `step loss` lines."""

import csv
import re
from dataclasses import dataclass

from ksect.jobs.parity.metrics.curves import Values
from ksect.jobs.parity.metrics.names import STEPS, key_of, speaks_of_learning
from ksect.jobs.parity.metrics.numbers import NUMBER, to_number, to_step

_SPACES = " "
_BLANKS = {"", "-", "na", "n/a", "#n/a", "none", "null"}
_COUNTER_CELL = re.compile(r'(?:steps?|iter|iteration|epoch|batch|update)[" ]{0,40}(?:[\t;,|]|$)')
_THOUSANDS_BY_POINTS = re.compile(r"[1-9]\d{0,2}(?:\.\d{3})+")
_BARE_ROW = re.compile(
    rf'\s*"?(\d+(?:\.\d+[eE]\+\d+|\.0+)?)"?(?:\s*[,;]\s*|\s+)"?({NUMBER})"?[\s,;]*(?:#.*)?'
)


class MalformedRow(ValueError):
    pass


def bare_row(line: str) -> tuple[int, float] | None:
    if found := _BARE_ROW.fullmatch(line):
        step, value = to_step(float(found[1])), to_number(found[2], decimal_comma=True)
        if step is not None and value is not None:
            return step, value
    return None


def _cells(line: str, delimiter: str) -> list[str]:
    if delimiter == _SPACES:
        return line.split()
    try:
        rows = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
        return [cell.strip() for cell in next(rows)]
    except csv.Error:  # a cell past the module's size limit; a log may hold any line
        return [line]


@dataclass(frozen=True)
class Header:
    delimiter: str
    names: list[str]
    counter: str | None  # the column of the step, or else of the epoch
    numeric: frozenset[str]  # columns that hold nothing but numbers; others may hold text

    def row(self, line: str) -> Values:
        cells = _cells(line, self.delimiter)
        if len(cells) < len(self.names) or any(cells[len(self.names) :]):
            raise MalformedRow(f"has {len(cells)} cells, and the header has {len(self.names)}")
        values = {}
        for name, cell in zip(self.names, cells, strict=False):
            is_counter = name == self.counter
            if is_counter and self.delimiter == ";" and _THOUSANDS_BY_POINTS.fullmatch(cell):
                cell = cell.replace(".", "")
            number = to_number(cell.removesuffix("%"), self.delimiter == ";" and not is_counter)
            is_blank = cell.lower() in _BLANKS
            if number is None and (is_counter or (name in self.numeric and not is_blank)):
                raise MalformedRow(f"{name} is {cell[:40]!r}, not a number")
            if number is not None and name:
                values[name] = number
        if self.counter and key_of(self.counter) in STEPS and to_step(values[self.counter]) is None:
            raise MalformedRow(f"{self.counter} is {values[self.counter]}, not a whole number")
        return values


def header_in(line: str) -> Header | None:
    """The line as a header, if it could be one. Only a row that fits shows that it is."""
    if not speaks_of_learning(line) and not _COUNTER_CELL.search(line.lower()):
        return None
    line = line.lstrip("# ")
    delimiter = max("\t;,|", key=line.count)
    if delimiter not in line:
        delimiter = _SPACES
    names = _cells(line, delimiter)
    if any(mark in line for mark in "={") or any(to_number(name) is not None for name in names):
        return None
    keys = {key_of(name): name for name in reversed(names)}
    counter = next((keys[key] for key in (*STEPS, "epoch") if key in keys), None)
    numeric = frozenset(
        name for name in names if speaks_of_learning(name) and not _names_text(key_of(name))
    )
    if delimiter == _SPACES:  # any sentence splits at spaces, so ask for more
        is_header = bool(counter and numeric) or list(keys) == ["loss"]
    else:
        is_header = bool(counter or numeric)
    return Header(delimiter, _numbered(names), counter, numeric) if is_header else None


def _names_text(key: str) -> bool:
    """As `loss_type` and `lr_scheduler` do."""
    return not speaks_of_learning(key.rpartition(" ")[2]) and key != "learning rate"


def _numbered(names: list[str]) -> list[str]:
    """A repeated column is `loss 2`, so that it does not hide the first."""
    seen: dict[str, int] = {}
    numbered = []
    for name in names:
        seen[name] = seen.get(name, 0) + 1
        numbered.append(f"{name} {seen[name]}" if name and seen[name] > 1 else name)
    return numbered
