"""`expect.contains`, and the line that comes nearest when the log lacks the text."""

import os
import re
from collections import deque
from collections.abc import Iterator

from ksect.jobs.text import without_escapes
from ksect.jobs.trial.logs import Log, line_at
from ksect.jobs.trial.report import FailedCheck
from ksect.jobs.verdict import UNFINISHED
from ksect.jobs.wording import shortened

_MOST_LINES = 2000
_NUMBER = re.compile(r"[-+]?(?:\d[\d.]*(?:e[-+]?\d+)?|\bnan\b|\binf\b)", re.IGNORECASE)


def check_contains(wanted: str, log: Log) -> FailedCheck | None:
    wanted = without_escapes(wanted)
    if log.contains(wanted):
        return None
    nearest = _nearest_line(log, wanted)
    seen = f'the nearest line is "{shortened(nearest)}"' if nearest else "it is empty"
    unfinished = _shape(wanted) not in _shape(nearest)
    return FailedCheck(
        f'The log does not contain "{shortened(wanted)}"; {seen}.',
        signature=UNFINISHED if unfinished else "",
        expected=wanted,
        actual=nearest,
        unfinished=unfinished,
    )


def _nearest_line(log: Log, wanted: str) -> str:
    if "\n" in wanted:
        lines = wanted.split("\n")
        wanted = next((line for line in lines if not log.contains(line)), lines[0])
    triples = {wanted[start : start + 3] for start in range(max(1, len(wanted) - 2))}

    def likeness(line: str) -> int:
        # The start counts twice: it tends to name the step, and the digits after it differ.
        start = max(line.find(wanted[:3]), 0)
        shared_start = os.path.commonprefix([wanted, line[start:]])  # noqa: RUF071 - of text
        return sum(triple in line for triple in triples) + len(shared_start)

    return max(_candidates(log, wanted), key=likeness, default="")


def _shape(text: str) -> str:
    return "".join(_NUMBER.sub("#", text).split())


def _candidates(log: Log, wanted: str) -> Iterator[str]:
    """A few lines of a log of any size, picked by substring search alone. The last come first."""
    yield from reversed(deque((line_at(line, 0) for line in log.last_lines()), _MOST_LINES))
    word = max(re.findall(r"[^\W\d]+", wanted), key=len, default=wanted)
    longest_start = lines_with_word = 0
    for block in log.blocks():
        position = 0
        while longest_start < len(wanted):
            position = block.find(wanted[: longest_start + 1], position)
            if position < 0:
                break
            longest_start += 1
            yield line_at(block, position)
        position = 0
        while lines_with_word < _MOST_LINES and (position := block.find(word, position)) >= 0:
            lines_with_word += 1
            yield line_at(block, position)
            position += len(word)
