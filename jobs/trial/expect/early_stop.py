"""Follows the files of a running test, to stop it at the first step that diverges."""

import codecs
import time
from collections.abc import Callable
from pathlib import Path

from ksect.jobs import limits
from ksect.jobs.parity.metrics.curves import Curves
from ksect.jobs.parity.metrics.model import Divergence, MetricOptions
from ksect.jobs.parity.metrics.watch import DivergenceWatch
from ksect.jobs.text import encoding_of

_BYTES_PER_LOOK = 4 * limits.MIB
_REST_PER_WORK = 5  # the watch shares its CPUs with the test


class EarlyStop:
    def __init__(
        self,
        options: MetricOptions,
        reference: Callable[[], Curves | None],
        files: Callable[[], list[Path]],
    ) -> None:
        """`reference` gives None until it is known."""
        self.divergence: Divergence | None = None
        self._options = options
        self._reference = reference
        self._files = files
        self._followers: dict[Path, _Follower] = {}
        self._next_look = 0.0

    def has_diverged(self) -> bool:
        if time.monotonic() < self._next_look or (reference := self._reference()) is None:
            return False
        started = time.thread_time()
        try:
            self.divergence = self._look(reference)
        except OSError:
            self._followers.clear()  # the test has just moved a file
        self._next_look = time.monotonic() + _REST_PER_WORK * (time.thread_time() - started)
        return self.divergence is not None

    def would_have_stopped(self, reference: Curves) -> bool:
        """For a test that has ended: read what is left of its files."""
        while not self.divergence:
            before = self._bytes_read()
            self.divergence = self._look(reference)
            if self._bytes_read() == before:
                break
        return self.divergence is not None

    def _bytes_read(self) -> int:
        return sum(follower.offset for follower in self._followers.values())

    def _look(self, reference: Curves) -> Divergence | None:
        found = []
        # A JSON document says nothing until it is whole.
        for path in (path for path in self._files() if path.suffix.lower() != ".json"):
            if path not in self._followers or self._followers[path].was_rewritten():
                self._followers[path] = _Follower(path, DivergenceWatch(reference, self._options))
            if divergence := self._followers[path].read_on():
                found.append(divergence)
        return min(found, key=lambda divergence: divergence.step, default=None)


class _Follower:
    """Feeds a watch the whole lines of one growing file."""

    def __init__(self, path: Path, watch: DivergenceWatch) -> None:
        self._path = path
        self._watch = watch
        self.offset = 0
        self._last_bytes = b""
        self._decoder: codecs.IncrementalDecoder | None = None
        self._unfinished_line = ""

    def was_rewritten(self) -> bool:
        with self._path.open("rb") as file:
            file.seek(self.offset - len(self._last_bytes))
            return file.read(len(self._last_bytes)) != self._last_bytes

    def read_on(self) -> Divergence | None:
        with self._path.open("rb") as file:
            file.seek(self.offset)
            data = file.read(_BYTES_PER_LOOK)
        if self._decoder is None:
            if len(data) < 4:
                return None
            self._decoder = codecs.getincrementaldecoder(encoding_of(data[:64]))("replace")
        self.offset += len(data)
        self._last_bytes = (self._last_bytes + data[-256:])[-256:]
        text = self._unfinished_line + self._decoder.decode(data)
        # A carriage return at the very end may be the first half of a line's end.
        held = "\r" if text.endswith("\r") else ""
        text = text.removesuffix(held).replace("\r\n", "\n").replace("\r", "\n")
        *lines, rest = text.split("\n")
        self._unfinished_line = rest[-limits.LINE_CHARACTERS :] + held
        return next(filter(None, map(self._watch.feed, lines)), None)
