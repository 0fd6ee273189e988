"""Read small parts of logs that may be huge, or missing."""

import io
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ksect.jobs.errors import KsectError
from ksect.jobs.limits import KIB, MIB
from ksect.jobs.text import open_bytes, without_escapes
from ksect.orchestrator.report.document import Line

_LINE_CHARACTERS = 64 * KIB  # the rest of a longer line is passed over
_LOOK_BACK = 128 * KIB


class Place(NamedTuple):
    offset: int
    line: int  # the number of the line that holds that byte


START = Place(0, 1)


def lines_from(path: Path, place: Place, characters: int) -> Iterator[Line]:
    """Stop after the line that passes so many characters."""
    with suppress(KsectError), open_bytes(path) as file:
        file.seek(place.offset)
        yield from _lines(file, place.line, characters)


def _lines(file: BinaryIO, number: int, characters: int) -> Iterator[Line]:
    """The lines that are not blank, without colours.

    They are numbered as an editor does. What carriage returns divide, such as a progress bar and
    the message after it, comes as several lines with one number.
    """
    continued = False
    with io.TextIOWrapper(file, "utf-8-sig", "replace", newline="") as log:
        while characters > 0 and (piece := log.readline(_LINE_CHARACTERS)):
            characters -= len(piece)
            if not continued and (text := without_escapes(piece).rstrip()):
                yield Line(number, text)
            continued = not piece.endswith(("\n", "\r"))
            number += piece.endswith("\n")


def lines_before(path: Path, place: Place, count: int) -> list[Line]:
    start = max(0, place.offset - _LOOK_BACK)
    block = _read(path, start, place.offset - start)
    if start:  # begin with a whole line, or else with a whole word
        cut = next((at for mark in b"\n\r " if 0 <= (at := block.find(mark)) < len(block) - 1), -1)
        start, block = start + cut + 1, block[cut + 1 :]
    lines = _lines(io.BytesIO(block), place.line - block.count(b"\n"), len(block))
    return list(deque(lines, maxlen=count))


def last_lines(path: Path, count: int) -> list[str]:
    """Quick whatever the size, since it counts no lines."""
    end = Place(path.stat().st_size if path.is_file() else 0, 0)
    return [line.text for line in lines_before(path, end, count)]


def find(path: Path, text: str | None) -> tuple[Place, bool]:
    """The start of the first line with this text and True, or the end of the log and False."""
    wanted = (text or "").strip().removesuffix("...").encode(errors="replace")
    offset, line = START
    while block := _read(path, offset, MIB):
        at = block.find(wanted) if wanted else -1
        if at >= 0:
            start = max(block.rfind(b"\n", 0, at), block.rfind(b"\r", 0, at)) + 1
            return Place(offset + start, line + block.count(b"\n", 0, start)), True
        # The next block starts with a whole line, unless that line fills this block.
        done = (block.rfind(b"\n") + 1) or len(block)
        offset, line = offset + done, line + block.count(b"\n")
    return Place(offset, line), False


def _read(path: Path, offset: int, size: int) -> bytes:
    try:
        with open_bytes(path) as file:
            file.seek(offset)
            return file.read(size)
    except KsectError:
        return b""
