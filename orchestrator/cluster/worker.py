"""The driver's end of one actor: a thread that ships, starts and follows its trials."""

import itertools
import pickle
import queue
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ksect.jobs.errors import KsectError, as_fault
from ksect.jobs.node.mirror import append_pieces
from ksect.jobs.node.service import NodeSettings, Update
from ksect.jobs.shipping.bundle import Bundle, bundle_of
from ksect.jobs.trial.control import Cancelled
from ksect.jobs.trial.report import TrialReport
from ksect.orchestrator.cluster.client import Link, LinkDown, WorkerLost, pack
from ksect.orchestrator.cluster.trial import Assignment, Kit, Reference, TrialDone
from ksect.orchestrator.config.resources import Resources

_POLL_SECONDS = 1.0
_POLL_SECONDS_WITHOUT_REFERENCE = 0.1
_ANSWER_SECONDS = 5
_CLOSE_SECONDS = 300
_ACTOR_KEYS = itertools.count()  # by which the gateway knows the actors of all pools


@dataclass
class Shared:
    """What the workers of one run have in common."""

    link: Link
    site: NodeSettings
    environment: Mapping[str, str] | None
    post: Callable[[TrialDone | None], None]  # None: a worker came or went
    # By node and digest, so that each bundle goes to each node once.
    shipping: defaultdict[tuple[str, str], threading.Lock] = field(
        default_factory=lambda: defaultdict(threading.Lock)
    )
    closing: bool = False
    cleared_nodes: set[str] = field(default_factory=set)


class Worker:
    def __init__(
        self, number: int, resources: Resources, node_id: str | None, shared: Shared
    ) -> None:
        """Without a node it waits for any, which an autoscaler takes as a request."""
        self.number, self.resources, self.node_id = number, resources, node_id
        self.assignment: Assignment | None = None
        self.ready = self.retired = self.gone = False
        self.silent = False  # its node is cut off or frozen, though Ray may not know it yet
        self.failure: Exception | None = None  # why it is gone, unless it was retired
        self.since = time.monotonic()  # of starting or of being idle
        self._shared = shared
        self._key = next(_ACTOR_KEYS)
        self._inbox: queue.SimpleQueue[Assignment | None] = queue.SimpleQueue()
        self._leaving = threading.Lock()
        self._shipped: set[str] = set()
        self._kit: Kit | None = None
        self._workspace = Path()
        self.thread = threading.Thread(target=self._serve, daemon=True)
        self.thread.start()

    @property
    def idle(self) -> bool:
        return self.ready and not (self.assignment or self.retired or self.gone)

    def assign(self, assignment: Assignment) -> None:
        with self._leaving:
            self.assignment = assignment
            self._inbox.put(assignment)
            if self.gone:
                self._return_unstarted()

    def _return_unstarted(self) -> None:
        """An actor can die between being chosen for a trial and hearing of it."""
        with suppress(queue.Empty):
            while True:
                if assignment := self._inbox.get_nowait():
                    self._shared.post(TrialDone(assignment, Cancelled(), 0, self._workspace))

    def cancel(self) -> None:
        if self.assignment and not self.assignment.cancelled:
            self.assignment.cancelled = True
            self._send("cancel", self.assignment.order.name)

    def retire(self) -> None:
        """Stop, tidy up and give the resources back."""
        self.cancel()
        self.retired = True
        self._inbox.put(None)

    def _serve(self) -> None:
        try:
            spawning = self._shared.link.ask("spawn", self._key, self.resources, self.node_id)
            while not wait([spawning], 0.1).done:  # a head that is lost never answers
                if self._shared.closing:
                    return
            spawning.result()
            opening = self._send("open", self._shared.site, self._shared.environment)
            self.node_id, self._workspace = self._get(opening, seconds=None)
            self.ready, self.since = True, time.monotonic()
            self._shared.post(None)
            while not self.gone and (assignment := self._next_assignment()):
                self._shared.post(self._attempt(assignment))
        except Exception as error:
            self.failure = None if self.retired else error
        finally:
            with self._leaving:
                self.gone = True
                self._return_unstarted()
            self._close()
            self._shared.post(None)

    def _next_assignment(self) -> Assignment | None:
        while True:
            try:
                return self._inbox.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                self._call("renew")

    def _attempt(self, assignment: Assignment) -> TrialDone:
        ending: TrialReport | Exception
        reference = None
        try:
            ending = self._follow(assignment)
            seconds = assignment.age
            if assignment.order.is_reference and getattr(ending, "verdict", None) == "good":
                reference = Reference(bundle_of(assignment.folder), assignment.folder.name)
        except LinkDown:  # no fault of this trial's; the scheduler is about to end the run
            ending, seconds, self.gone = Cancelled(), assignment.age, True
        except OSError as error:
            seconds = assignment.age
            ending = KsectError(f"{assignment.folder}: cannot be written: {error.strerror}")
        except Exception as error:
            ending, seconds = error, assignment.age
            # Its trial may be running still, so only a new actor is safe.
            self.gone = not isinstance(error, Cancelled)
        return TrialDone(assignment, ending, seconds, self._workspace, reference)

    def _follow(self, assignment: Assignment) -> TrialReport | Exception:
        kit = assignment.kit
        for bundle in kit.bundles:
            self._ship(bundle)
        assignment.began = time.monotonic()
        self._call("start", assignment.order, None if kit is self._kit else kit.recipe)
        self._kit = kit
        needs_reference = kit.recipe.expect.uses_baseline and not assignment.order.is_reference
        while True:
            if needs_reference and (reference := kit.reference):
                needs_reference = False
                with suppress(Cancelled):  # the next update says so
                    self._ship(reference.bundle)
                    self._call("set_reference", reference.bundle.digest, reference.name)
            seconds = _POLL_SECONDS_WITHOUT_REFERENCE if needs_reference else _POLL_SECONDS
            update: Update = self._call("poll", seconds)
            append_pieces(assignment.folder, update.pieces)
            assignment.phase = update.phase
            if update.ending is not None:
                return update.ending

    def _ship(self, bundle: Bundle) -> None:
        if bundle.digest in self._shipped:
            return
        turn = self._shared.shipping[str(self.node_id), bundle.digest]
        while not turn.acquire(timeout=_POLL_SECONDS):
            self._call("renew")
        try:
            if not self._call("has", bundle.digest):
                self._call("open_bundle", bundle.digest)
                in_flight = None
                for chunk in bundle.chunks():  # read one while the node writes the one before
                    if in_flight:
                        self._get(in_flight, self._patience)
                    if self.retired:
                        raise Cancelled
                    in_flight = self._send("receive", [chunk], False)
                if in_flight:
                    self._get(in_flight, self._patience)
                self._call("receive", [], True)
        finally:
            turn.release()
        self._shipped.add(bundle.digest)

    @property
    def _patience(self) -> float | None:
        """Longer than the lease, so that a silent node has stopped a trial before it runs anew."""
        lease = self._shared.site.lease_seconds
        return lease and lease * 1.5

    def _send(self, method: str, *arguments: Any) -> Future[bytes]:
        return self._shared.link.ask("call", self._key, pack(method, *arguments))

    def _call(self, method: str, *arguments: Any) -> Any:
        return self._get(self._send(method, *arguments), self._patience)

    def _get(self, answer: Future[bytes], seconds: float | None) -> Any:
        # Counted in steps, so that time in which the driver was suspended does not count.
        waited, step = 0.0, 0.1
        while not wait([answer], step).done:
            waited += step
            if self.retired and not self.ready:
                raise Cancelled
            if seconds and waited > seconds:
                self.silent = True
                raise WorkerLost(f"the node did not answer for {seconds:g} s")
        if isinstance(error := answer.exception(), Exception):
            raise as_fault(error)
        return pickle.loads(answer.result())

    def _close(self) -> None:
        with suppress(Exception):
            if self.ready and not self.silent:
                # Removing a large workspace takes a while, so first see that somebody answers.
                self._get(self._send("workspace"), _ANSWER_SECONDS)
                if self._get(self._send("close", self._shared.closing), _CLOSE_SECONDS):
                    self._shared.cleared_nodes.add(str(self.node_id))
        self._shared.link.ask("kill", self._key)
