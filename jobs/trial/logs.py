"""A command's log: its own output and the files that it wrote, read in constant memory."""

import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ksect.jobs.errors import TrialFault
from ksect.jobs.logs import open_log, read_blocks, read_tail
from ksect.jobs.text import is_utf8, without_escapes

_SHOWN_CHARACTERS = 400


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
            yield from map(without_escapes, read_blocks(path))

    def last_lines(self) -> Iterator[str]:
        """The end of each part, where a failing command says why."""
        for path in self.paths:
            yield from filter(str.strip, without_escapes(read_tail(path)).split("\n"))

    def contains(self, text: str) -> bool:
        for path in self.paths:
            carried = ""
            for block in read_blocks(path):
                block = carried + without_escapes(block)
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
        """The files take the output's encoding, since the report reads the whole as one log."""
        with self.output.open("ab") as log, open_log(self.output) as output:
            encoding = output.encoding.removesuffix("-sig")
            if encoding in ("utf-16", "utf-32"):  # these would write a mark with every block
                encoding += "-le" if output.buffer.read(1) == b"\xff" else "-be"
            for path in self.files:
                log.write(f"\n==> {path.relative_to(cwd)} <==\n".encode(encoding, "replace"))
                with open_log(path) as file:
                    if is_utf8(file) and is_utf8(output):
                        shutil.copyfileobj(file.buffer, log)
                    else:
                        log.writelines(block.encode(encoding) for block in read_blocks(path))
