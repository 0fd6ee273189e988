"""Parity checks as Ray tasks, on the nodes that see their files.

Comparing files where they lie is faster than moving them, and the driver's own node sees them.
"""

import itertools
import os
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray

from ksect.jobs.errors import KsectError
from ksect.jobs.model import Result
from ksect.jobs.parity.mapper import Mapper, Part, Piece
from ksect.jobs.parity.table import Check
from ksect.orchestrator.cluster.nodes import Nodes, run_on, summary_of

_ATTEMPTS = 3
_LOOK_SECONDS = 15
_PIECES_PER_NODE = 2
_SAMPLE_BYTES = 65536


class CheckRunner:
    def __init__(self, nodes: Nodes, pieces_at_once: int | None) -> None:
        self._nodes, self._pieces_at_once = nodes, pieces_at_once
        self._turn = itertools.count()
        self._look, self._run = ray.remote(_appearance), ray.remote(_run_check)
        self._tasks: set[Any] = set()
        self._closed = False

    def run(self, check: Check) -> Result:
        """Blocks; several threads may call it."""
        for _ in range(_ATTEMPTS):
            nodes = self._nodes_that_see(check)
            if not nodes:
                return check.run()
            mapper = _TaskMapper(nodes, self._pieces_at_once or _PIECES_PER_NODE * len(nodes))
            task = run_on(nodes[next(self._turn) % len(nodes)], self._run, check, mapper)
            self._tasks.add(task)
            try:
                outcome: Result | KsectError = ray.get(task)
            except ray.exceptions.RayError as error:
                if self._closed or not _is_fault(error):
                    raise
                outcome = KsectError(f"the check failed {_ATTEMPTS} times: {summary_of(error)}")
                continue
            finally:
                self._tasks.discard(task)
            break
        if isinstance(outcome, KsectError):
            raise outcome
        return outcome

    def cancel(self) -> None:
        self._closed = True
        for task in list(self._tasks):
            ray.cancel(task, force=True)

    def _nodes_that_see(self, check: Check) -> list[str]:
        nodes = [node.id for node in self._nodes.alive if not node.problem]
        paths = check.reads()
        if self._nodes.private:
            return nodes
        if any(isinstance(path, str) for path in paths):  # only we are sure to reach the hub
            return [node for node in nodes if node == self._nodes.driver_node]
        looks = {run_on(node, self._look, paths): node for node in nodes}
        ours = _appearance(paths)
        ready, _ = ray.wait(list(looks), num_returns=len(looks), timeout=_LOOK_SECONDS)
        return [looks[look] for look in ready if _answer(look) == ours]


def _answer(task: Any) -> Any:
    try:
        return ray.get(task)
    except ray.exceptions.RayError:
        return None


def _is_fault(error: BaseException) -> bool:
    while isinstance(error, ray.exceptions.RayTaskError):
        error = error.cause
    return isinstance(error, ray.exceptions.RayError)


def _appearance(paths: Sequence[Path | str]) -> list[object]:
    """Enough of the files to tell them from others of the same names."""
    seen: list[object] = []
    for path in map(Path, paths):
        if path.name.endswith(".index.json"):  # its shards lie beside it
            path = path.parent
        files = sorted(Path(top, name) for top, _, names in os.walk(path) for name in names)
        for file in files or [path]:
            try:
                status = file.stat()
                with file.open("rb") if file.is_file() else open(os.devnull, "rb") as stream:
                    sample = zlib.crc32(stream.read(_SAMPLE_BYTES))
                seen.append((str(file), status.st_size, status.st_mtime_ns, sample))
            except OSError as error:
                seen.append((str(file), error.errno))
    return seen


def _run_check(check: Check, mapper: Mapper) -> Result | KsectError:
    try:
        return check.run(mapper)
    except KsectError as error:
        # One from a piece comes dressed in Ray's traceback.
        return KsectError(str(getattr(error, "cause", error)))


def _run_piece(work: Callable[[Piece], Part], piece: Piece) -> Part:
    return work(piece)


@dataclass(frozen=True)
class _TaskMapper:
    nodes: Sequence[str]
    at_once: int

    def __call__(self, work: Callable[[Piece], Part], pieces: Iterable[Piece], /) -> Iterator[Part]:
        pieces = iter(pieces)
        first = list(itertools.islice(pieces, 2))
        if len(first) < 2:
            yield from map(work, first)
            return
        task: Any = ray.remote(_run_piece)
        running: deque[Any] = deque()
        for node, piece in zip(itertools.cycle(self.nodes), itertools.chain(first, pieces)):
            if len(running) == self.at_once:
                yield ray.get(running.popleft())
            running.append(run_on(node, task, work, piece))
        while running:
            yield ray.get(running.popleft())
