"""A command's log: its own output and the files that it wrote, read in constant memory."""

import io
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ksect.jobs import limits
from ksect.jobs.errors import TrialFault
from ksect.jobs.text import encoding_of, without_escapes

_BLOCK = limits.MIB
_TAIL_BYTES = 128 * limits.KIB
_SHOWN_CHARACTERS = 400


def text_blocks(path: Path, last_bytes: int | None = None) -> Iterator[str]:
    """Whole lines, many at a time, without colours. A very long line comes in pieces."""
    with path.open("rb") as file:
        encoding = encoding_of(file.peek(64))
        if last_bytes and encoding.startswith("utf-8"):
            file.seek(max(0, path.stat().st_size - last_bytes))
        text = io.TextIOWrapper(file, encoding, "replace")
        while block := text.read(_BLOCK):
            yield without_escapes(block + text.readline(_BLOCK))


def line_at(block: str, position: int) -> str:
    """The line that holds a position; of a long line, the part around it."""
    start = block.rfind("\n", 0, position) + 1
    end = block.find("\n", position)
    end = len(block) if end < 0 else end
    if end - start <= 2 * _SHOWN_CHARACTERS:
        return block[start:end].strip()
    start = max(start, position - _SHOWN_CHARACTERS // 2)
    return block[start : min(end, start + 2 * _SHOWN_CHARACTERS)].strip()


@dataclass(frozen=True)
class Log:
    output: Path
    files: Sequence[Path] = ()

    @property
    def paths(self) -> list[Path]:
        return [self.output, *self.files]

    def blocks(self) -> Iterator[str]:
        for path in self.paths:
            yield from text_blocks(path)

    def last_lines(self) -> Iterator[str]:
        """The end of each part, where a failing command says why."""
        for path in self.paths:
            tail = ""
            for block in text_blocks(path, _TAIL_BYTES):
                tail = (tail + block)[-_TAIL_BYTES:]
            yield from filter(str.strip, tail.split("\n"))

    def contains(self, text: str) -> bool:
        for path in self.paths:
            carried = ""
            for block in text_blocks(path):
                block = carried + block
                if text in block:
                    return True
                carried = block[-len(text) :]
        return False

    def line_matching(self, pattern: str) -> str | None:
        regex = re.compile(pattern, re.MULTILINE)
        for block in self.blocks():
            # Without its last line break, a block has no empty line at its end for `^$` to match.
            if found := regex.search(block.removesuffix("\n")):
                return line_at(block, found.start())
        return None

    @contextmanager
    def gathered(self, cwd: Path) -> Iterator["Log"]:
        """Append the files to the output after the block, so that no heading is taken for log."""
        try:
            yield self
        except TrialFault:
            self._gather(cwd)
            raise
        self._gather(cwd)

    def _gather(self, cwd: Path) -> None:
        with self.output.open("ab") as log:
            for path in self.files:
                name = path.relative_to(cwd)
                log.write(f"\n==> {name} <==\n".encode(errors="replace"))
                with path.open("rb") as file:
                    if encoding_of(file.peek(64)).startswith("utf-8"):
                        shutil.copyfileobj(file, log, _BLOCK)
                    else:
                        log.writelines(block.encode() for block in text_blocks(path))
