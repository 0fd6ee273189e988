"""A bisection or a test while it runs.

A probe that the search asks for is queued, then started as a trial on a worker. Its end goes into
the journal and from there to the search. A trial that ends in a fault is queued again.
"""

import secrets
import statistics
import sys
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ksect.jobs import subsets
from ksect.jobs.errors import KsectError, TrialFault
from ksect.jobs.model import Result
from ksect.jobs.trial.control import Cancelled
from ksect.jobs.trial.report import TrialReport
from ksect.jobs.trial.spec import TrialSpec
from ksect.orchestrator.cluster.worker import Trial, TrialDone, Worker
from ksect.orchestrator.config.job import Job
from ksect.orchestrator.report.progress import JobProgress
from ksect.orchestrator.scheduling.answers import Answers
from ksect.orchestrator.scheduling.baseline import REFERENCE, Baseline
from ksect.orchestrator.scheduling.faults import Faults
from ksect.orchestrator.scheduling.jobs import JobRun, RunContext
from ksect.orchestrator.search.pacing import refill_delay
from ksect.orchestrator.search.protocol import Outcome, Plan, Probe
from ksect.orchestrator.search.start import start_search
from ksect.orchestrator.staging.stage import StagedJob
from ksect.orchestrator.store.journal import Journal, JournalEntry, TrialRecord

_CANNOT_RUN = (126, 127)  # a shell's exit codes


class Started(NamedTuple):
    probe: Probe
    record: TrialRecord
    worker: Worker
    exclusive: bool  # it has its node to itself


class TrialJob(JobRun):
    def __init__(
        self, job: Job, folder: Path, context: RunContext, staged: StagedJob, journal: Journal
    ):
        super().__init__(job, folder, context)
        inputs = staged.inputs
        self.staged, self.config, self.journal = staged, inputs.config, journal
        self.baseline = Baseline(self.config.expect.uses_baseline, journal, folder)
        self.faults = Faults(context.clock)
        self.search = start_search(replace(inputs.problem, requires=inputs.patches.requires))
        for entry in journal.finished:
            self.search.record(outcome_of(entry))
        self.started: dict[Trial, Started] = {}  # until they end, cancelled or not
        self.answers = Answers(staged, journal, self.baseline, self.faults, folder)
        self._clock = context.clock
        self._budget = self.config.search.trial_budget if job.kind == "bisect" else None
        self._run_id = secrets.token_hex(3)
        self._retries: list[Probe] = []
        self._planned: list[Probe] = []
        self._plan, self._slots = Plan(), 1  # the latest, and for how many workers
        self._wants_more = True  # until the search has left a slot unused
        self._unplanned_since: float | None = None  # the first outcome that no refill has used

    @property
    def running(self) -> list[Trial]:
        return [trial for trial in self.started if not trial.cancelled]

    @property
    def queued(self) -> list[Probe]:
        return self._retries + self._planned

    @property
    def held(self) -> int:
        """The slots that it uses or is about to."""
        return len(self.running) + len(self.queued)

    def demand(self, nodes: int) -> int:
        """How many more slots it could use on so many nodes."""
        if self.has_news or not self._wants_more:
            return 0
        most = self.config.workers or sys.maxsize
        most = min(most, max(1, nodes)) if self.faults.exclusive else most
        return max(0, min(most - self.held, self._trials_left() - len(self.queued)))

    def refill_delay(self) -> float:
        """Seconds for which its free slots should wait for outcomes that are moments away."""
        if self._unplanned_since is None:
            return 0
        now = self._clock.now()
        ages = [now - trial.began for trial in self.running]
        return refill_delay(ages, self.journal.durations(), now - self._unplanned_since)

    def review(self) -> None:
        """Act on news: cancel the trials that no longer matter, or finish."""
        if not self.has_news:
            return
        self.has_news, self._planned = False, []
        self._retries = self._retries[: self._trials_left()]
        running = self.running
        plan = self._replan(max(self._slots, self.held))
        useless = self.baseline.waiting_in_vain(plan, running) or [
            running[index] for index in plan.cancel if index < len(running)
        ]
        retries = enumerate(self._retries, len(running))
        self._retries = [probe for index, probe in retries if index not in plan.cancel]
        can_learn = len(useless) < len(running) and not self.baseline.is_missing(running)
        spent = self._trials_left() <= 0 and not can_learn
        self._wants_more = not (plan.done or spent or self.error or self.faults.given_up)
        if self._wants_more:
            self._planned = self.baseline.extra_probes(plan, self._retries, running)
        else:
            useless, self._retries, self._unplanned_since = running, [], None
            if not self.started and all(child.result for child in self.children):
                self._conclude()
        for trial in useless:
            self.started[trial].worker.cancel()

    def refill(self, grant: int) -> int:
        """Queue up to `grant` more probes, and say how many."""
        self._slots = self.held + grant
        probes = self._replan(self._slots).start[:grant]
        self._planned += probes
        self._wants_more, self._unplanned_since = len(probes) == grant, None
        if not self.queued and not self.started:
            raise RuntimeError("the search is not done, yet wants no trial")
        return len(probes)

    def _replan(self, slots: int) -> Plan:
        running = [trial.spec.subset for trial in self.running]
        self._plan = self.search.plan(running + [probe.subset for probe in self.queued], slots)
        return self._plan

    def _trials_left(self) -> int:
        return self._budget - self.journal.started if self._budget else sys.maxsize

    def start(self, probe: Probe, worker: Worker, node: str) -> Trial:
        self.begin()
        (self._retries if probe in self._retries else self._planned).remove(probe)
        is_reference = self.baseline.is_reference(probe, self._plan, self.running)
        makes_reference = is_reference and not probe.subset
        record = TrialRecord(
            trial=self.journal.started + 1,
            state="started",
            subset=subsets.encode(probe.subset),
            purpose=REFERENCE if makes_reference else probe.purpose,
            node=node,
            worker=worker.number,
            started=round(self._clock.since_1970(), 3),
        )
        folder = self.journal.new_trial_folder(record.trial)
        self.journal.add(record, probe.subset)
        name, job = f"{self._run_id}-{record.trial}", self.staged
        spec = TrialSpec(name, probe.subset, is_reference, self._plan.stops_early)
        artifacts = self.baseline.artifacts(is_reference)
        trial = Trial(job.spec, job.bundles, spec, folder, artifacts, makes_reference)
        self.started[trial] = Started(probe, record, worker, self.faults.exclusive)
        worker.assign(trial)
        return trial

    def end(self, done: TrialDone) -> None:
        probe, record, worker, exclusive = self.started.pop(done.trial)
        worker.release()
        self.has_news, ending = True, done.ending
        label = f"trial {record.trial} ({self.answers.in_words(probe.subset)})"

        def write(**changes: object) -> None:
            changes["seconds"] = round(done.seconds, 3)
            self.journal.add(record.model_copy(update=changes), probe.subset)

        if isinstance(ending, TrialReport):
            write(state="finished", report=ending)
            self.search.record(outcome_of(self.journal.finished[-1]))
            self.baseline.record(done)
            self.answers.workspace = done.workspace
            self._unplanned_since = self._unplanned_since or self._clock.now()
            verdict = ending.verdict + (f", {ending.failure}" if ending.failure else "")
            self.tell(f"{label}: {verdict} after {done.seconds:.1f} s")
        elif done.trial.cancelled or isinstance(ending, Cancelled):
            write(state="cancelled")
            self.tell(f"{label}: cancelled")
        else:
            write(state="fault", fault=str(ending))
            if isinstance(ending, TrialFault):
                self.warn(f"{label} on {record.node} gave no verdict: {ending}")
                self.faults.count(probe.subset, record.node, ending, exclusive)
                self._retries.append(probe)
            else:
                self.error = ending

    def _conclude(self) -> None:
        if self.error:
            self.fail(self.error)
        elif self._plan.done and (answer := self.search.answer()).command_is_missing:
            self.fail(KsectError(self.answers.missing_command(self.job.places)))
        elif self._plan.done:
            self.finish(self.answers.result(answer, self.elapsed()))
        elif self.faults.given_up:
            self.cut_short(self.faults.given_up)
        else:
            more = f" --set search.max_trials={2 * self.journal.started}"
            why = f"The search stopped at max_trials, {self._budget}."
            self.cut_short(why, "" if self.context.sweep else more)

    def _partial_result(self, why: str, resume: str) -> Result:
        if self.job.kind != "bisect":
            return super()._partial_result(why, resume)
        answer = replace(self.search.answer(), complete=False, remove=0)
        return self.answers.bisection(answer, self.elapsed(), why, resume)

    def progress(self) -> JobProgress:
        size, trials = self.staged.inputs.problem.size, self.journal.started
        progress = replace(super().progress(), patch_count=size, trials=trials)
        if self.result or not trials:
            return progress
        running, left = self.running, None
        if durations := self.journal.durations():
            length = statistics.median(durations)
            spent = min((self._clock.now() - trial.began for trial in running), default=0)
            left = max(0, self.search.rounds_left(self._slots) * length - min(spent, length))
        doubt = self.search.in_doubt()
        return replace(progress, in_doubt=doubt, running=len(running), seconds_left=left)


def outcome_of(entry: JournalEntry) -> Outcome:
    report = entry.report
    return Outcome(
        entry.subset,
        report.verdict,
        report.failure,
        report.signature,
        stopped_early=report.stopped_early,
        diverged_first=report.diverged_first,
        cannot_run=report.exit_code in _CANNOT_RUN and report.verdict != "good",
    )
