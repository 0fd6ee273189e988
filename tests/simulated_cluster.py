"""Nodes and workers whose trials take simulated time. The pool that places them is the real one."""

import heapq
import itertools
import queue
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

from ksect.jobs.trial.control import Cancelled
from ksect.jobs.trial.report import TrialReport
from ksect.orchestrator.cluster.client import WorkerLost
from ksect.orchestrator.cluster.nodes import Node
from ksect.orchestrator.cluster.pool import Pool
from ksect.orchestrator.cluster.trial import TrialDone

_INSTANT = 1e-7  # seconds; what lies closer together happens at once


class SimulatedClock:
    """Time passes only while the scheduler waits, and jumps to whatever happens next."""

    def __init__(self):
        self.began = self._now = 1000.0
        self._timers = []
        self._order = itertools.count()
        self.before_waiting = lambda: None

    def now(self):
        return self._now

    def after(self, seconds, action):
        heapq.heappush(self._timers, (self._now + seconds, next(self._order), action))

    def wait(self, events, seconds):
        self.before_waiting()
        deadline = self._now + max(seconds, _INSTANT)
        assert deadline - self.began < 1e7, "the run never ends"
        while (self._timers and self._timers[0][0] <= self._now + _INSTANT) or events.empty():
            if not self._timers or self._timers[0][0] > deadline:
                self._now = deadline
                raise queue.Empty
            moment, _, action = heapq.heappop(self._timers)
            self._now = max(self._now, moment)
            action()
        return events.get()


@dataclass(frozen=True)
class Attempt:
    """What a simulated test is told."""

    subset: int
    node: str
    number: int
    stops_early: bool


class SimulatedWorker:
    def __init__(self, cluster, number, resources, node_id):
        self.number, self.resources, self.node_id = number, resources, node_id
        self.assignment = self.failure = None
        self.ready = self.retired = self.gone = self.silent = False
        self.since = cluster.clock.now()
        self.thread = SimpleNamespace(is_alive=lambda: not self.gone, join=lambda: None)
        self._cluster = cluster
        self._running = self._waiting = None
        cluster.workers.append(self)
        cluster.clock.after(cluster.start_seconds(self), self._arrive)

    @property
    def idle(self):
        return self.ready and not (self.assignment or self.retired or self.gone)

    def _arrive(self):
        if self.node_id in self._cluster.broken:
            self.die()
        elif not self.gone:
            self.ready, self.since = True, self._cluster.clock.now()
            self._cluster.post(None)

    def assign(self, trial):
        self.assignment = self._running = trial
        trial.began = self._cluster.clock.now()
        order = trial.order
        attempt = Attempt(order.subset, self.node_id, trial.record.trial, order.stops_early)
        ending, seconds = self._cluster.tests[trial.folder.parent.parent](attempt)
        trial.phase = "testing"
        self._cluster.clock.after(seconds, lambda: self._judge(trial, ending))

    def _judge(self, trial, ending):
        compares = isinstance(ending, TrialReport) and ending.failure in (None, "mismatch")
        awaits = trial.kit.recipe.expect.uses_baseline and not trial.order.is_reference
        if trial is not self._running:
            return
        if compares and awaits and not trial.kit.reference:
            trial.phase, self._waiting = "waiting", (trial, ending)
        else:
            self._end(trial, ending)

    def look_for_reference(self):
        if self._waiting:
            waiting, self._waiting = self._waiting, None
            self._judge(*waiting)

    def _end(self, trial, ending):
        if trial and trial is self._running:
            self._running = None
            made = trial.order.is_reference and getattr(ending, "verdict", None) == "good"
            self._cluster.deliver(TrialDone(trial, ending, trial.age, Path(), made or None))

    @property
    def busy(self):
        return self._running is not None

    def cancel(self):
        if self.assignment and not self.assignment.cancelled:
            self.assignment.cancelled = True
            self._end(self.assignment, Cancelled())

    def retire(self):
        self.cancel()
        self.retired = self.gone = True

    def die(self):
        self.gone, self.failure = True, WorkerLost("the worker was lost")
        self._end(self._running, self.failure)
        self._cluster.post(None)


class SimulatedCluster:
    """It is also its own `nodes` and `watcher`."""

    workers_given = private = True
    autoscaled = growing = more_coming = False
    lost = None

    def __init__(self, nodes, start_seconds=lambda worker: 0, barrier=False):
        """With `barrier`, the scheduler hears nothing until every trial of a round has ended."""
        self.clock, self.start_seconds, self._barrier = SimulatedClock(), start_seconds, barrier
        self.nodes = self.watcher = self
        self.alive = [Node(name, name, resources) for name, resources in nodes.items()]
        self.broken = set()  # nodes on which no worker starts
        self.tests = {}  # by job
        self.workers, self.warnings, self.shown = [], [], []
        self._held = []
        self.clock.before_waiting = lambda: [w.look_for_reference() for w in self.workers]

    def join(self, name, resources):
        self.alive = [*self.alive, Node(name, name, resources)]

    def kill(self, name):
        self.alive = [node for node in self.alive if node.name != name]
        for worker in self.workers:
            if worker.node_id == name and not worker.gone:
                worker.die()

    def deliver(self, ended):
        self._held.append(ended)
        if not self._barrier or not any(worker.busy for worker in self.workers):
            while self._held:
                self.post(self._held.pop(0))

    def pool(self, limit, post):
        self.post = post
        site = SimpleNamespace(keep=True)
        self.the_pool = Pool(self, SimpleNamespace(site=site, cluster=self), limit, self.warn)
        return self.the_pool

    def check_runner(self):
        return None

    def raise_if_lost(self):
        pass

    def tell(self, line):
        pass

    def warn(self, line):
        self.warnings.append(line)

    def show(self, progress):
        self.shown.append(progress)
