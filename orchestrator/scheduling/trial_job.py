"""A bisection or a test while it runs: what its search wants, what is under way, what came back."""

import secrets
import statistics
import sys
import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from ksect.jobs import subsets
from ksect.jobs.errors import KsectError, TrialFault
from ksect.jobs.files import remove_tree, writing
from ksect.jobs.shipping.bundle import bundle_of
from ksect.jobs.subsets import Subset
from ksect.jobs.trial.control import Cancelled
from ksect.jobs.trial.report import TrialReport
from ksect.jobs.trial.spec import TrialSpec
from ksect.orchestrator.cluster.trial import Assignment, Kit, Reference, TrialDone
from ksect.orchestrator.config.job import Job
from ksect.orchestrator.report.progress import JobProgress
from ksect.orchestrator.scheduling.answers import Answers
from ksect.orchestrator.scheduling.jobs import JobRun, RunContext
from ksect.orchestrator.scheduling.placement import Faults
from ksect.orchestrator.search.early_stops import JobSearch
from ksect.orchestrator.search.pacing import refill_delay
from ksect.orchestrator.search.protocol import Plan, Probe
from ksect.orchestrator.staging.inputs import Inputs
from ksect.orchestrator.store.history import History
from ksect.orchestrator.store.journal import TrialRecord, trial_folder

_CANNOT_RUN = (126, 127)


class TrialJob(JobRun):
    def __init__(
        self, job: Job, folder: Path, context: RunContext, inputs: Inputs, kit: Kit
    ) -> None:
        super().__init__(job, folder, context)
        self.kit, self.config = kit, inputs.config
        self.needs_review = True
        self._size = len(inputs.patches.ids)
        self._top = subsets.prefix(self._size) if inputs.selected is None else inputs.selected
        self._other_end: Subset | None = None  # the one trial left once the search is done
        self._history = History(folder, self._size)
        self.answers = Answers(inputs, self._history, folder)
        self._search = JobSearch(inputs, self._history)
        if reference := self._history.reference():
            place = trial_folder(folder, reference.record.trial)
            kit.reference = Reference(bundle_of(place), place.name)
        self._budget = self.config.search.trial_budget if job.kind == "bisect" else None
        self._run_id = secrets.token_hex(3)
        self._faults = Faults()
        self._out: list[Assignment] = []  # with a worker, cancelled or not
        self._ran_alone: set[Assignment] = set()
        self._retries: list[Probe] = []
        self._planned: list[Probe] = []
        self._slots = 1
        self._satisfied = False  # the search wants no more until something changes
        self._over = False  # nothing more starts
        self._error: Exception | None = None
        self._unread_since: float | None = None  # the first outcome that no plan has used

    @property
    def alone(self) -> bool:
        return self._faults.alone

    @property
    def _running(self) -> list[Assignment]:
        return [assignment for assignment in self._out if not assignment.cancelled]

    @property
    def held(self) -> int:
        """The slots that it uses or is about to."""
        return len(self._running) + len(self._retries) + len(self._planned)

    def room(self, nodes: int) -> int:
        """How many more slots it could use."""
        if self._over or self._satisfied or self.needs_review:
            return 0
        most = min(self.config.workers or sys.maxsize, max(1, nodes) if self.alone else sys.maxsize)
        waiting = len(self._retries) + len(self._planned)
        return max(0, min(most - self.held, self._trials_left() - waiting))

    def _trials_left(self) -> int:
        return self._budget - self._history.started if self._budget else sys.maxsize

    def hold_back(self) -> float:
        """Seconds for which its free slots should wait for outcomes that are moments away."""
        if self._unread_since is None or self._over:
            return 0
        ages = [assignment.age for assignment in self._running]
        return refill_delay(ages, self._history.durations(), time.monotonic() - self._unread_since)

    def review(self) -> list[Assignment]:
        """After news: return the trials that no longer matter, or finish."""
        if not self.needs_review:
            return []
        self.needs_review = False
        self._planned = []
        running = self._running
        self._retries = self._retries[: self._trials_left()]
        plan = self._plan(max(self._slots, self.held))
        useless = [running[index] for index in plan.cancel if index < len(running)]
        dropped = {index - len(running) for index in plan.cancel}
        self._retries = [probe for i, probe in enumerate(self._retries) if i not in dropped]
        judgeable = self.kit.reference or not self._lacks_baseline()
        spent = self._trials_left() <= 0 and (len(useless) == len(running) or not judgeable)
        self._over = bool(plan.done or spent or self._error or self._faults.given_up)
        if not self._over:
            wants_baseline = self._lacks_baseline() and self._other_end is None
            if wants_baseline and all(probe.subset for probe in self._retries):
                self._planned = [Probe(0, "baseline")] if self._history.started else []
            return useless
        self._retries = []
        if not self._out:
            self._conclude(plan.done)
        return running

    def refill(self, grant: int) -> int:
        """Plan up to `grant` more trials, and say how many."""
        self._slots = self.held + grant
        plan = self._plan(self._slots)
        probes = plan.start[:grant]
        self._planned += probes
        self._unread_since = None
        self._satisfied = len(probes) < grant
        if not self.held and not self._out:
            raise RuntimeError("the search is not done, yet wants no trial")
        return len(probes)

    def _plan(self, slots: int) -> Plan:
        under_way = [assignment.order.subset for assignment in self._running]
        under_way += [probe.subset for probe in (*self._retries, *self._planned)]
        plan = self._search.plan(under_way, slots)
        self._other_end = self._end_to_try() if plan.done else None
        if (end := self._other_end) is None:
            return plan
        # No reference will come, so a trial that would wait for one is of no use.
        waits = self._lacks_baseline()
        useless = [
            index
            for index, subset in enumerate(under_way)
            if subset != end or (waits and index < len(self._running))
        ]
        if len(useless) < len(under_way):  # it is under way already
            return Plan(cancel=useless)
        return Plan([Probe(end, "whole" if end else "baseline")], useless)

    def _end_to_try(self) -> Subset | None:
        """Only both ends of the list tell a missing command from one that a patch adds or drops."""
        if self._cannot_run(0) and not self._history.of(self._top):
            return self._top
        is_test = self.job.kind == "test" and not self.context.keep
        return 0 if is_test and self._cannot_run(self._top) and not self._history.of(0) else None

    def _cannot_run(self, subset: Subset) -> bool:
        trials = self._history.of(subset)
        return bool(trials) and all(
            trial.report.exit_code in _CANNOT_RUN and trial.report.verdict != "good"
            for trial in trials
        )

    def _lacks_baseline(self) -> bool:
        """Nothing can be judged, and no trial is under way that would change that."""
        needed = self.config.expect.uses_baseline and not self.kit.reference
        return needed and not any(trial.order.is_reference for trial in self._running)

    def waiting_probes(self, nodes: Collection[str]) -> list[Probe]:
        """In the order in which they choose workers: the baseline, then those that are choosy."""
        if self._faults.paused:
            return []
        waiting = [*self._retries, *self._planned]
        return sorted(waiting, key=lambda p: (p.subset != 0, not self.nodes_to_avoid(p, nodes, [])))

    def nodes_to_avoid(
        self, probe: Probe, nodes: Collection[str], promised: Sequence[tuple[Subset, str]]
    ) -> set[str]:
        """A repeat goes to another node, since a hardware fault can look like a test failure."""
        seen = {trial.record.node for trial in self._history.of(probe.subset)}
        seen |= {a.record.node for a in self._running if a.order.subset == probe.subset}
        seen |= {node for subset, node in promised if subset == probe.subset}
        faulty = self._faults.nodes_of(probe.subset)
        choices = [seen | faulty, seen, faulty] if len(seen) == 1 else [faulty]
        return next((avoid for avoid in choices if set(nodes) - avoid), set())

    def blocks_baseline(self, probe: Probe) -> Assignment | None:
        """A trial that waits for this baseline, on a worker that the baseline needs."""
        if probe.subset or not self._lacks_baseline() or len(self._running) < len(self._out):
            return None
        return next((trial for trial in self._running if trial.phase == "waiting"), None)

    def start(self, probe: Probe, worker: int, node: str) -> Assignment:
        self.begin()
        (self._retries if probe in self._retries else self._planned).remove(probe)
        number = self._history.started + 1
        is_reference = probe.subset in (0, self._other_end) and self._lacks_baseline()
        record = TrialRecord(
            trial=number,
            state="started",
            subset=subsets.encode(probe.subset),
            purpose="reference" if is_reference and not probe.subset else probe.purpose,
            node=node,
            worker=worker,
            started=round(time.time(), 3),
        )
        folder = trial_folder(self.folder, number)
        with writing(folder):
            remove_tree(folder)  # of a trial whose journal line a crash tore
            folder.mkdir(parents=True)
        self._history.add(record, probe.subset)
        order = TrialSpec(
            f"{self._run_id}-{number}", probe.subset, is_reference, self._search.stops_early
        )
        self._out.append(assignment := Assignment(self.kit, order, folder, record, probe))
        if self.alone:
            self._ran_alone.add(assignment)
        return assignment

    def end(self, ended: TrialDone) -> None:
        assignment, ending = ended.assignment, ended.ending
        subset = assignment.order.subset
        self._out.remove(assignment)
        self.needs_review, self._satisfied = True, False
        changes: dict[str, object] = {"state": "cancelled", "seconds": round(ended.seconds, 3)}
        if isinstance(ending, TrialReport):
            changes |= {"state": "finished", "report": ending}
        elif not assignment.cancelled and not isinstance(ending, Cancelled):
            changes |= {"state": "fault", "fault": str(ending)}
        record = assignment.record.model_copy(update=changes)
        self._history.add(record, subset)
        label = f"trial {record.trial} ({self.in_words(subset)})"
        if isinstance(ending, TrialReport):
            self._learn(ended)
            verdict = ending.verdict + (f", {ending.failure}" if ending.failure else "")
            self.tell(f"{label}: {verdict} after {ended.seconds:.1f} s")
        elif record.state == "cancelled":
            self.tell(f"{label}: cancelled")
        elif isinstance(ending, TrialFault):
            self.warn(f"{label} on {record.node} gave no verdict: {ending}")
            self._faults.count(subset, record.node, ending, assignment in self._ran_alone)
            self._retries.append(assignment.probe)
        else:
            self._error = ending

    def _learn(self, ended: TrialDone) -> None:
        self._search.record(self._history.finished[-1])
        self._unread_since = self._unread_since or time.monotonic()
        if not ended.assignment.order.subset:
            self.kit.reference = self.kit.reference or ended.reference
        if self.context.keep:
            self.answers.workspace = ended.workspace
        if self._top and self._cannot_run(0) and self._cannot_run(self._top):
            report = self._history.of(0)[0].report
            key = "build" if report.failure == "build" else "test"
            self._error = KsectError(
                f"{self.job.places.get(key, key)}: {key}.command cannot be run, with no patch or "
                f"with {self.in_words(self._top)} (exit {report.exit_code}): {report.detail}"
            )

    def _conclude(self, done: bool) -> None:
        if self._error:
            self.fail(self._error)
        elif done:
            self.finish(self.answers.result(self._search.answer(), self._notes(), self.elapsed()))
        elif self._faults.given_up:
            self.cut_short(self._faults.given_up)
        else:
            more = f" --set search.max_trials={2 * self._history.started}"
            why = f"The search stopped at max_trials, {self._budget}."
            self.cut_short(why, "" if self.context.sweep else more)

    def cut_short(self, why: str, more_options: str = "") -> None:
        if self.job.kind != "bisect":
            super().cut_short(why)
            return
        self.unfinished = True
        resume = self.context.resume_command + more_options
        answer = replace(self._search.answer(), complete=False, remove=0)
        self.finish(self.answers.bisection(answer, self._notes(), self.elapsed(), why, resume))

    def _notes(self) -> list[str]:
        return [self._faults.port_note()] if self.alone and not self._faults.given_up else []

    def in_words(self, subset: Subset) -> str:
        count = subset.bit_count()
        if count in (0, self._size):
            return f"all {count:,} patches" if count else "no patch"
        if subset == subsets.prefix(count):
            return f"first {count:,}"
        return f"{count:,} of {self._size:,} patches"

    def progress(self) -> JobProgress:
        progress = replace(super().progress(), patch_count=self._size, trials=self._history.started)
        if self.result or not self._history.started:
            return progress
        left = None
        if durations := self._history.durations():
            length = statistics.median(durations)
            spent = min((trial.age for trial in self._running), default=0)
            left = max(0, self._search.rounds_left(self._slots) * length - min(spent, length))
        doubt, running = self._search.in_doubt(), len(self._running)
        return replace(progress, in_doubt=doubt, running=running, seconds_left=left)
