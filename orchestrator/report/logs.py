"""Read small parts of logs that may be huge, or missing."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from ksect.jobs.limits import KIB, MIB
from ksect.jobs.logs import TAIL_BYTES, read_blocks, read_tail
from ksect.jobs.text import without_escapes
from ksect.orchestrator.report.document import Line

_PIECE = re.compile(r"[^\r\n]{1,65536}[\r\n]?|[\r\n]")  # the rest of a longer line is passed over


class Place(NamedTuple):
    found: bool
    line: int
    before: list[Line]
    after: Iterator[Line]  # from this line on


def first_lines(path: Path, characters: int) -> Iterator[Line]:
    return _lines(_blocks(path), 1, characters)


def last_lines(path: Path, count: int) -> list[str]:
    """Quick whatever the size, since it counts no lines."""
    with suppress(OSError):
        lines = _lines_before(read_tail(path), 0, is_cut=path.stat().st_size > TAIL_BYTES)
        return [line.text for line in lines[-count:]]
    return []


def find(path: Path, text: str | None) -> Place:
    """The start of the first line with this text, or else the end of the log."""
    wanted = (text or "").strip().removesuffix("...")
    blocks, before, rest, number = _blocks(path), "", "", 1
    while not rest and (block := next(blocks, "")):
        if wanted and (at := block.find(wanted)) >= 0:
            start = max(block.rfind("\n", 0, at), block.rfind("\r", 0, at)) + 1
            block, rest = block[:start], block[start:]
        before = (before + block[-TAIL_BYTES:])[-TAIL_BYTES:]
        number += block.count("\n")
    lines = _lines_before(before, number, is_cut=len(before) == TAIL_BYTES)
    return Place(bool(rest), number, lines, _lines(chain([rest], blocks), number, MIB))


def _blocks(path: Path) -> Iterator[str]:
    with suppress(OSError):
        # Small blocks decode faster. Line ends stay as they are, since only LF counts a line.
        yield from read_blocks(path, 64 * KIB, newline="\n")


def _lines_before(text: str, number: int, is_cut: bool) -> list[Line]:
    """The lines of a text that ends where line `number` starts."""
    if is_cut:  # begin with a whole line, or else with a whole word
        cut = next((at for mark in "\n\r " if 0 <= (at := text.find(mark)) < len(text) - 1), -1)
        text = text[cut + 1 :]
    return list(_lines([text], number - text.count("\n"), len(text)))


def _lines(blocks: Iterable[str], number: int, characters: int) -> Iterator[Line]:
    """The lines that are not blank, without colours, up to the one that passes so many characters.

    They are numbered as an editor does. What carriage returns divide, such as a progress bar and
    the message after it, comes as several lines with one number.
    """
    continued = False
    for piece in (found[0] for block in blocks for found in _PIECE.finditer(block)):
        if not continued and (text := without_escapes(piece).rstrip()):
            yield Line(number, text)
        continued = not piece.endswith(("\n", "\r"))
        number += piece.endswith("\n")
        if (characters := characters - len(piece)) <= 0:
            break
