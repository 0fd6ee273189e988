"""The one reader of programs' output. No content is an error, and memory stays constant."""

import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from ksect.jobs.limits import KIB, LINE_CHARACTERS, MIB
from ksect.jobs.text import as_text, is_utf8, without_escapes

TAIL_BYTES = 128 * KIB


def open_log(path: Path, newline: str | None = None) -> TextIO:
    """`newline` is that of `open`: by default, a carriage return ends a line."""
    return as_text(path.open("rb"), "replace", newline)


def read_blocks(path: Path, size: int = MIB, newline: str | None = None) -> Iterator[str]:
    """Whole lines, many at a time, with their colours. A very long line comes in pieces."""
    with open_log(path, newline) as log:
        while block := log.read(size):
            yield block + log.readline(MIB)


def read_tail(path: Path) -> str:
    """The end of a log, with its colours. It may start in the middle of a line."""
    tail = ""
    with open_log(path) as log:
        if is_utf8(log):  # the others may need the byte-order mark at their start
            log.seek(max(0, path.stat().st_size - TAIL_BYTES))
        while block := log.read(TAIL_BYTES):
            tail = (tail + block)[-TAIL_BYTES:]
    return tail


def read_log_lines(path: Path) -> Iterator[str]:
    """Lines without their ends and colours. A very long one is split."""
    with open_log(path) as log:
        while line := log.readline(LINE_CHARACTERS + 1):
            yield without_escapes(line.removesuffix("\n"))


class GrowingLog:
    """A log that is still being written, so that its last line or character may be unfinished."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.position = 0  # from `tell`, after the last whole line
        self._offset, self._last_bytes = 0, b""

    def was_rewritten(self) -> bool:
        with self._path.open("rb") as file:
            return os.pread(file.fileno(), len(self._last_bytes), self._offset) != self._last_bytes

    def new_lines(self) -> Iterator[str]:
        """A few MiB at most of the whole lines that have come since the last call."""
        # Line ends stay as they are here, or a CR at the file's end would be held in `position`.
        with open_log(self._path, newline="\n") as log:
            log.seek(self.position)
            block = log.read(4 * MIB) + log.readline(LINE_CHARACTERS)
            end = max(block.rfind("\n"), block.rfind("\r")) + 1
            if not end and len(block) > LINE_CHARACTERS:  # a very long line is split
                end = len(block)
            log.seek(self.position)
            if log.read(end) != (block := block[:end]):  # it has just been rewritten
                return iter(())
            self.position = log.tell()
            self._offset = max(0, log.buffer.tell() - 256)
            self._last_bytes = os.pread(log.fileno(), 256, self._offset)
        return (without_escapes(line.removesuffix("\n")) for line in io.StringIO(block, None))
