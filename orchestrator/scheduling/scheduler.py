"""The one loop that joins any number of jobs to the workers."""

import heapq
import queue
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from ksect.jobs.errors import DiskFull, KsectError
from ksect.jobs.model import Result
from ksect.orchestrator.cluster.cluster import Cluster
from ksect.orchestrator.cluster.trial import Assignment, TrialDone
from ksect.orchestrator.cluster.worker import Worker
from ksect.orchestrator.config.resources import WORKERS_WITHOUT_DEVICE, format_resources
from ksect.orchestrator.errors import ClusterLost, Interrupted, cluster_lost
from ksect.orchestrator.report.progress import Progress, WorkerProgress
from ksect.orchestrator.scheduling.check_job import CheckJob
from ksect.orchestrator.scheduling.jobs import JobRun
from ksect.orchestrator.scheduling.signals import on_signals
from ksect.orchestrator.scheduling.trial_job import TrialJob
from ksect.orchestrator.search.protocol import Probe

_TICK_SECONDS = 0.25
_START_TOGETHER_SECONDS = 5  # the first trials wait this long for the next worker
_NO_NODE_SECONDS = 30


@dataclass(frozen=True)
class _Checked:
    job: CheckJob
    outcome: Result | Exception


class Scheduler:
    def __init__(self, rows: Sequence[JobRun], cluster: Cluster, workers: int, sweep: bool) -> None:
        self._rows, self._cluster, self._sweep = rows, cluster, sweep
        self._watcher = cluster.watcher
        self._events: queue.SimpleQueue[TrialDone | _Checked | int | None] = queue.SimpleQueue()
        self._pool = cluster.pool(workers, self._events.put)
        self._jobs = [row for row in rows if isinstance(row, TrialJob) and not row.result]
        self._owners: dict[Assignment, tuple[TrialJob, Worker]] = {}
        self._checks = deque(row for row in rows if isinstance(row, CheckJob) and not row.result)
        self._check_runner = cluster.check_runner()
        self._checking = 0
        self._began = self._shown = time.monotonic()
        self._arrived, self._last_arrival = 0, self._began
        self._started_together = False
        self._stranded_since: float | None = None

    def run(self) -> None:
        """Return when every job has a result. Raises Interrupted or ClusterLost."""
        # A signal waits its turn, so that it never falls between an outcome and the journal.
        with on_signals(self._events.put):
            try:
                while self._step():
                    self._read_events(self._time_to_next_step())
            finally:
                self._stop()

    def _step(self) -> bool:
        self._pool.tend()
        for job in self._jobs:
            for assignment in job.review():
                self._owners[assignment][1].cancel()
        self._jobs = [job for job in self._jobs if not job.result]
        self._refill()
        self._dispatch()
        self._ask_for_nodes()
        self._start_checks()
        self._show()
        return bool(self._jobs or self._checking)

    def _time_to_next_step(self) -> float:
        if any(job.needs_review for job in self._jobs):
            return 0
        return min([_TICK_SECONDS, *filter(None, (job.hold_back() for job in self._jobs))])

    def _read_events(self, seconds: float) -> None:
        """Wait for one, then take all that are there: each outcome makes the next plan better."""
        with suppress(queue.Empty):
            event = self._events.get(timeout=seconds)
            while True:
                if isinstance(event, int):
                    raise Interrupted(event)
                self._take(event)
                event = self._events.get_nowait()

    def _take(self, event: TrialDone | _Checked | None) -> None:
        if isinstance(event, TrialDone):
            job, worker = self._owners.pop(event.assignment)
            worker.assignment, worker.since = None, time.monotonic()
            if isinstance(event.ending, DiskFull):
                self._pool.rest(worker, "its disk is full")
            job.end(event)
        elif isinstance(event, _Checked):
            if isinstance(event.outcome, ClusterLost):
                raise event.outcome
            self._checking -= 1
            event.job.end(event.outcome)

    def _refill(self) -> None:
        """Deal the free slots to the jobs that hold fewest, until none wants more."""
        free = self._pool.limit - sum(job.held for job in self._jobs)
        room: dict[str, int] = {}  # by resources, which jobs compete for
        for job in self._jobs:
            key = format_resources(job.kit.resources)
            if key not in room:
                room[key] = self._pool.capacity(job.kit.resources)
            room[key] -= job.held
        wanting = [job for job in self._jobs if job.room(self._node_count(job))]
        while free > 0 and wanting:
            grants = self._deal(wanting, free, dict(room))
            wanting = [job for job in wanting if job not in grants] if grants else []
            for job, grant in grants.items():
                # A job that waits for outcomes moments away keeps its share.
                used = grant if job.hold_back() else job.refill(grant)
                free -= used
                room[format_resources(job.kit.resources)] -= used
                if used == grant and not job.hold_back() and job.room(self._node_count(job)):
                    wanting.append(job)

    def _deal(self, jobs: list[TrialJob], free: int, room: dict[str, int]) -> dict[TrialJob, int]:
        grants: dict[TrialJob, int] = {}
        most = [job.room(self._node_count(job)) for job in jobs]
        turns = sorted((job.held, index) for index, job in enumerate(jobs))
        while free and turns:
            held, index = heapq.heappop(turns)
            job, key = jobs[index], format_resources(jobs[index].kit.resources)
            if room[key] > 0 and grants.get(job, 0) < most[index]:
                grants[job] = grants.get(job, 0) + 1
                free, room[key] = free - 1, room[key] - 1
                heapq.heappush(turns, (held + 1, index))
        return grants

    def _node_count(self, job: TrialJob) -> int:
        return len(self._pool.usable(job.kit.resources))

    def _dispatch(self) -> None:
        """Give each planned trial a worker, and start it once the worker is ready."""
        claimed: list[Worker] = []
        pairs: list[tuple[TrialJob, Probe, Worker]] = []
        for job in self._jobs:
            nodes = {node.name for node in self._pool.usable(job.kit.resources)}
            promised: list[tuple[int, str]] = []
            for probe in job.waiting_probes(nodes):
                avoid = job.nodes_to_avoid(probe, nodes, promised) | self._taken_nodes(job, pairs)
                if worker := self._pool.claim(job.kit.resources, avoid, claimed):
                    claimed.append(worker)
                    promised.append((probe.subset, self._pool.name_of(worker)))
                    pairs.append((job, probe, worker))
                elif blocking := job.blocks_baseline(probe):
                    self._owners[blocking][1].cancel()
        if not self._may_start(claimed):
            return
        for job, probe, worker in pairs:
            if worker.idle:
                assignment = job.start(probe, worker.number, self._pool.name_of(worker))
                self._owners[assignment] = job, worker
                worker.assign(assignment)

    def _taken_nodes(
        self, job: TrialJob, pairs: Sequence[tuple[TrialJob, Probe, Worker]]
    ) -> set[str]:
        """A test with a fixed port shares its node with no other trial."""
        active = [owner for trial, owner in self._owners.items() if trial.phase != "waiting"]
        active += [(other, worker) for other, _, worker in pairs]
        return {self._pool.name_of(worker) for other, worker in active if job.alone or other.alone}

    def _may_start(self, claimed: Sequence[Worker]) -> bool:
        """Trials that start together end together, and then the next ones are spaced best."""
        if not self._started_together and (ready := sum(worker.ready for worker in claimed)):
            if ready > self._arrived:
                self._arrived, self._last_arrival = ready, time.monotonic()
                # Ray starts one worker a core at a time. Until it stops, none is idle or stalled.
                for worker in claimed:
                    worker.since = self._last_arrival
            late = time.monotonic() - self._last_arrival > _START_TOGETHER_SECONDS
            self._started_together = late or ready == len(claimed)
        return self._started_together

    def _ask_for_nodes(self) -> None:
        kinds = {format_resources(job.kit.resources): job.kit.resources for job in self._jobs}
        wanted = self._pool.limit if self._cluster.workers_given else WORKERS_WITHOUT_DEVICE
        self._pool.request_capacity(list(kinds.values()), wanted)
        served = self._cluster.nodes.more_coming or any(map(self._pool.usable, kinds.values()))
        if not kinds or self._owners or served:
            self._stranded_since = None
            return
        self._stranded_since = self._stranded_since or time.monotonic()
        if time.monotonic() - self._stranded_since > _NO_NODE_SECONDS:
            raise cluster_lost(f"no node that has {' or '.join(kinds)} is left")

    def _start_checks(self) -> None:
        while self._checks and self._checking < self._cluster.checks_at_once():
            self._checking += 1
            job = self._checks.popleft()
            job.begin()
            threading.Thread(target=self._run_check, args=[job], daemon=True).start()

    def _run_check(self, job: CheckJob) -> None:
        try:
            self._events.put(_Checked(job, self._check_runner.run(job.check)))
        except Exception as error:
            self._events.put(_Checked(job, error))

    def _show(self) -> None:
        now = time.monotonic()
        if now - self._shown < _TICK_SECONDS and (self._jobs or self._checking):
            return
        self._shown = now
        workers = [self._describe(worker) for worker in self._pool.workers if not worker.retired]
        jobs = [row.progress() for row in self._rows]
        self._watcher.show(Progress(now - self._began, jobs, workers, self._sweep))

    def _describe(self, worker: Worker) -> WorkerProgress:
        node = self._pool.name_of(worker)
        if not (trial := worker.assignment):
            return WorkerProgress(worker.number, node, "idle" if worker.ready else "starting")
        job = self._owners[trial][0]
        patches = job.in_words(trial.order.subset)
        return WorkerProgress(
            worker.number, node, trial.phase, trial.record.trial, patches, trial.age
        )

    def _stop(self) -> None:
        """Whatever ended the run, keep the outcomes that came in meanwhile."""
        self._pool.close()
        while not self._events.empty():
            if isinstance(event := self._events.get(), TrialDone):
                with suppress(KsectError):
                    self._take(event)
