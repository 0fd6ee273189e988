"""Read one stream of lines. A finished log and a running trial both go through here."""

import re
from collections.abc import Iterator, Sequence

from ksect.jobs.parity.metrics.clock import Clock
from ksect.jobs.parity.metrics.curves import Reading, Style, Values
from ksect.jobs.parity.metrics.lines import from_dictionary, from_pairs, from_pattern
from ksect.jobs.parity.metrics.model import MetricOptions
from ksect.jobs.parity.metrics.names import UNNAMED, key_of
from ksect.jobs.parity.metrics.numbers import NO_VALUE
from ksect.jobs.parity.metrics.tables import Header, MalformedRow, bare_row, header_in

# What torchrun, mpirun, srun and Ray put before a rank's lines.
_RANK = re.compile(
    r"\s*(?:\[(?:rank|default|worker)[ _]?\d+\]:?|\[\d+,\d+\]<std(?:out|err)>:|\d{1,5}: "
    r"|\(\w+ pid=\d+[^()]{0,40}\))\s*",
    re.IGNORECASE,
)
_BLANK_BARE_ROW = re.compile(rf"\s*(\d{{1,18}})[\s,;]+{NO_VALUE}\s*")
# Many a sentence looks like a header. Trying it on every later line would slow a big log down.
_MOST_LINES_BEFORE_A_ROW = 1000


class Stream:
    """What a line says depends on the lines before it, never on those after."""

    def __init__(self, options: MetricOptions) -> None:
        self._pattern = re.compile(options.pattern) if options.pattern else None
        self._asked = {key_of(name) for name in options.names}
        self._clock = Clock()
        self._header: Header | None = None  # one that a row has fitted
        self._next_header: Header | None = None
        self._misfits = 0  # lines since then that were no row
        self._has_bare_rows = False
        self._has_text = False
        self.misfit: str | None = None  # why the last line is no row of the table that it is in

    def read(self, line: str) -> Sequence[Reading]:
        """`line` has no line end and no colours."""
        is_named = _may_name_metrics(line)
        if (
            not (is_named or self._pattern or self._header or self._next_header)
            and line[:1].isalpha()
        ):
            self._has_text = True
            return ()
        rank = ""
        if prefix := _RANK.match(line):
            rank, line = prefix[0], (line if self._pattern else line[prefix.end() :])
        if self._pattern:
            if not self._pattern.search(line):
                return ()
            records = self._matches(line, self._pattern)
        elif (self._header or self._next_header) and (row := self._row(line)):
            records = iter([("table", row)])
        elif is_named:
            self._has_text = self._has_text or not line.startswith("#")
            records = self._named(line.replace("\N{NO-BREAK SPACE}", " "))
        else:
            return self._bare(line)
        placed = (self._clock.place(style, values, rank.strip()) for style, values in records)
        return [reading for reading in placed if reading]

    def _matches(self, line: str, pattern: re.Pattern[str]) -> Iterator[tuple[Style, Values]]:
        for values in from_pattern(line, pattern):
            if "step" in values or "step" not in pattern.groupindex:
                yield "pattern", values

    def _row(self, line: str) -> Values | None:
        self.misfit = None
        for header in filter(None, (self._next_header, self._header)):
            try:
                row = header.row(line)
            except MalformedRow as error:
                self.misfit = str(error)
                continue
            if row:
                self._header, self._next_header, self.misfit = header, None, None
                return row
        self._misfits += 1
        if self._misfits > _MOST_LINES_BEFORE_A_ROW:
            self._next_header = None
        return None

    def _named(self, line: str) -> Iterator[tuple[Style, Values]]:
        if "{" in line and (values := from_dictionary(line, self._asked)):
            yield ("records" if line.lstrip().startswith('{"') else "trainer"), values
        elif records := list(from_pairs(line, self._asked)):
            style: Style = "megatron" if "| consumed samples" in line else "pairs"
            yield from ((style, values) for values in records)
        elif header := header_in(line):
            self._next_header, self._misfits, self.misfit = header, 0, None

    def _bare(self, line: str) -> Sequence[Reading]:
        row = bare_row(line)
        if row is None:
            if blank := _BLANK_BARE_ROW.fullmatch(line):
                return [Reading("table", int(blank[1]), False, {})]
            self._has_text = self._has_text or line[:1] not in ("", "#")
            return ()
        step, value = row
        # Among other lines, two whole numbers are more likely a rank and a world size.
        if self._has_text and not self._has_bare_rows and value.is_integer() and "." not in line:
            return ()
        self._has_bare_rows = True
        return [Reading("table", step, False, {UNNAMED: value})]


def _may_name_metrics(line: str) -> bool:
    """Most lines of a big log stop here, and `in` is much faster than a regular expression."""
    text = line.lower()
    return (
        "loss" in text
        or "step" in text
        or "iter" in text
        or "epoch" in text
        or "batch" in text
        or "update" in text
        or "{" in text
    )
