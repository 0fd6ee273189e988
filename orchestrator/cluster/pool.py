"""The workers of a run: made where trials need them, spread over the nodes, retired when idle."""

import math
import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import wait

from ksect.jobs.errors import KsectError, TrialFault
from ksect.orchestrator.cluster.nodes import Node, Nodes
from ksect.orchestrator.cluster.worker import Shared, Worker
from ksect.orchestrator.config.resources import Resources, format_resources
from ksect.orchestrator.errors import cluster_lost

_IDLE_SECONDS = 10
_STALLED_SECONDS = 20  # a worker that takes longer to start waits for what others hold
_REST_SECONDS = 600  # for a node whose disk is full or whose workers do not start
_SILENT_REST_SECONDS = 60  # by then Ray has dropped the node, or it is back
_FAILED_STARTS = 3
_CLEARING_SECONDS = 20


class Pool:
    def __init__(self, nodes: Nodes, shared: Shared, limit: int, warn: Callable[[str], None]):
        self.limit = limit
        self.workers: list[Worker] = []
        self._nodes, self._shared, self._warn = nodes, shared, warn
        self._made = 0
        self._names = {node.id: node.name for node in nodes.alive}
        self._alive = set(self._names)
        self._used: set[str] = set()
        self._silent: set[str] = set()
        self._resting_until: dict[str, float] = {}
        self._failed_starts: Counter[str | None] = Counter()
        self._told_of_wait: set[str] = set()
        self._growing = False
        self._refused_until = 0.0

    def name_of(self, worker: Worker) -> str:
        return self._names.get(worker.node_id or "", "")

    def _fitting(self, resources: Resources) -> list[Node]:
        return [node for node in self._nodes.alive if not node.problem and node.fits(resources)]

    def usable(self, resources: Resources) -> list[Node]:
        """The nodes for such a trial. Those in trouble count only when there is no other."""
        fitting = self._fitting(resources)
        now = time.monotonic()
        rested = [node for node in fitting if self._resting_until.get(node.id, 0) < now]
        free = [node for node in rested if self._capacity_of(node, resources)]
        return free or rested or fitting

    def capacity(self, resources: Resources) -> int:
        """How many such trials could run now. At least one, so that there is a demand."""
        slots = sum(self._capacity_of(node, resources) for node in self.usable(resources))
        return max(1, min(slots, self.limit))

    def _capacity_of(self, node: Node, resources: Resources) -> int:
        here = [worker for worker in self._live() if worker.node_id == node.id]
        if any(_stalled(worker) for worker in here):
            return sum(worker.ready for worker in here)
        return node.fits(resources)

    def claim(
        self, resources: Resources, avoid: Collection[str], claimed: Collection[Worker]
    ) -> Worker | None:
        """An idle worker that is not on a node to `avoid`, or one that is starting, if possible."""
        nodes = {node.id: node for node in self.usable(resources) if node.name not in avoid}
        spare = [
            worker
            for worker in self._live()
            if worker not in claimed and not worker.assignment and not _stalled(worker)
        ]
        suitable = [w for w in spare if w.resources == resources and w.node_id in nodes]
        if suitable:
            busy = Counter(w.node_id for w in self.workers if w.assignment or w in claimed)
            return min(suitable, key=lambda worker: (not worker.ready, busy[worker.node_id]))
        idle = [worker for worker in spare if worker.ready]
        return self._make_worker(resources, list(nodes.values()), idle)

    def _make_worker(
        self, resources: Resources, nodes: list[Node], idle: list[Worker]
    ) -> Worker | None:
        """Idle workers of the wrong kind, or on the wrong node, give way to it."""
        live = self._live()
        crowded = {worker.node_id for worker in live if _stalled(worker)}
        staying = [worker for worker in live if worker not in idle]
        nodes = [n for n in nodes if n.id not in crowded and _has_room(n, resources, staying)]
        if not nodes or _counted(staying) >= self.limit:
            return None
        load = Counter(worker.node_id for worker in live)
        node = min(nodes, key=lambda node: (not _has_room(node, resources, live), load[node.id]))
        for worker in idle:
            if worker.node_id == node.id and not _has_room(node, resources, self._live()):
                worker.retire()
        if _counted(self._live()) >= self.limit:
            next((worker for worker in idle if not worker.retired), idle[0]).retire()
        return self.spawn(resources, node.id)

    def request_capacity(self, kinds: Sequence[Resources], wanted: int) -> None:
        """Keep actors pending for what the nodes lack. An autoscaler reads those as demand."""
        surplus = [worker for worker in self._live() if worker.node_id is None]
        asking = self._nodes.autoscaled and time.monotonic() > self._refused_until
        for resources in kinds if asking else ():
            present = sum(node.fits(resources) for node in self.usable(resources))
            for _ in range(min(wanted, self.limit) - present):
                if pending := next((w for w in surplus if w.resources == resources), None):
                    surplus.remove(pending)
                else:
                    self.spawn(resources, None)
        for worker in surplus:
            worker.retire()

    def spawn(self, resources: Resources, node_id: str | None) -> Worker:
        self._made += 1
        self.workers.append(worker := Worker(self._made, resources, node_id, self._shared))
        return worker

    def _live(self) -> list[Worker]:
        return [worker for worker in self.workers if not worker.retired and not worker.gone]

    def rest(self, worker: Worker, why: str, seconds: float = _REST_SECONDS) -> None:
        """Prefer other nodes to this worker's for a while."""
        if worker.node_id and self._resting_until.get(worker.node_id, 0) < time.monotonic():
            self._resting_until[worker.node_id] = time.monotonic() + seconds
            self._warn(f"node {self.name_of(worker)}: {why}; other nodes go first for now")

    def tend(self) -> None:
        """Call often. Raises ClusterLost."""
        self._nodes.raise_if_lost()
        self._follow_nodes()
        now = time.monotonic()
        for worker in list(self.workers):
            if worker.ready:
                self._used.add(str(worker.node_id))
            if worker.idle:
                self._silent.discard(str(worker.node_id))
            if worker.silent:
                self._silent.add(str(worker.node_id))
                self.rest(worker, "it does not answer", _SILENT_REST_SECONDS)
            if _stalled(worker) and not worker.retired:
                self._tell_of_wait(worker)
            if worker.idle and now - worker.since > _IDLE_SECONDS:
                worker.retire()
            if not worker.thread.is_alive() and not worker.assignment:
                self.workers.remove(worker)
                self._count_start(worker)

    def _tell_of_wait(self, worker: Worker) -> None:
        if worker.node_id and worker.node_id not in self._told_of_wait:
            self._told_of_wait.add(worker.node_id)
            wanted = format_resources(worker.resources)
            self._warn(
                f"node {self.name_of(worker)}: a worker has waited {_STALLED_SECONDS} s for "
                f"{wanted}, which other jobs may hold; it goes on waiting"
            )

    def _count_start(self, worker: Worker) -> None:
        if worker.ready:
            del self._failed_starts[worker.node_id]
        if worker.ready or not worker.failure:
            return
        if not isinstance(worker.failure, TrialFault | KsectError):
            raise worker.failure
        if not worker.node_id:  # Ray has found that no such node can be had
            self._refused_until = time.monotonic() + _REST_SECONDS
            return
        self._failed_starts[worker.node_id] += 1
        if self._failed_starts[worker.node_id] >= _FAILED_STARTS:
            self.rest(worker, f"its workers do not start ({worker.failure})")
        fitting = self._fitting(worker.resources)
        if fitting and all(self._failed_starts[node.id] >= 2 * _FAILED_STARTS for node in fitting):
            raise cluster_lost(f"no worker starts on {self.name_of(worker)}: {worker.failure}")

    def _follow_nodes(self) -> None:
        alive = {node.id: node for node in self._nodes.alive}
        for node in (alive[node_id] for node_id in alive.keys() - self._alive):
            self._names[node.id] = node.name
            unused = f", but is not used: {node.problem}" if node.problem else ""
            self._warn(f"node {node.name} joined{unused}")
            # A request that is about to land there would stand in the way of a worker made for it.
            for worker in (worker for worker in self._live() if worker.node_id is None):
                worker.retire()
        for node_id in self._alive - alive.keys():
            self._warn(f"node {self._names[node_id]} left the cluster")
        self._alive = set(alive)
        if self._nodes.growing and not self._growing:
            self._warn("the autoscaler is starting nodes")
        self._growing = self._nodes.growing

    def close(self) -> None:
        """Stop every trial, and leave nothing on any node that can be reached."""
        self._shared.closing = True
        for worker in self.workers:
            worker.retire()
        for worker in self.workers:
            worker.thread.join()
        self._used |= {str(worker.node_id) for worker in self.workers if worker.ready}
        if self._shared.site.keep:
            return
        # A node that is cut off clears itself when its lease runs out.
        self._silent |= {str(worker.node_id) for worker in self.workers if worker.silent}
        left = (self._used & self._alive) - self._shared.cleared_nodes - self._silent
        if self._nodes.private:
            self._shared.site.clear()
        elif not self._nodes.lost:
            clearing = [self._nodes.run(node_id, self._shared.site.clear) for node_id in left]
            wait(clearing, _CLEARING_SECONDS)


def _stalled(worker: Worker) -> bool:
    waited = time.monotonic() - worker.since if worker.node_id else math.inf
    return not worker.ready and waited > _STALLED_SECONDS


def _counted(workers: list[Worker]) -> int:
    return sum(not _stalled(worker) for worker in workers)


def _has_room(node: Node, resources: Resources, workers: list[Worker]) -> bool:
    taken: dict[str, float] = {}
    for worker in workers:
        if worker.node_id == node.id:
            for name, amount in worker.resources.items():
                taken[name] = taken.get(name, 0) + amount
    return node.fits(resources, taken) > 0
