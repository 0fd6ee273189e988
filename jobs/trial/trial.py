"""One trial in a prepared workspace: build, test, verdict."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ksect.jobs.trial.command.environment import TrialEnvironment
from ksect.jobs.trial.command.process import ExitStatus, run_command
from ksect.jobs.trial.control import Control
from ksect.jobs.trial.diagnosis import describe_crash, hidden_crash, raise_if_log_shows_fault
from ksect.jobs.trial.expect.contains import check_contains
from ksect.jobs.trial.expect.curves_check import CurvesCheck
from ksect.jobs.trial.expect.mismatch import Mismatch
from ksect.jobs.trial.expect.output_check import OutputCheck
from ksect.jobs.trial.logs import Log
from ksect.jobs.trial.outputs import Outputs
from ksect.jobs.trial.report import BUILD_LOG, TEST_LOG, Coverage, TrialReport
from ksect.jobs.trial.settings import BASELINE, BuildSettings, ExpectedMetrics
from ksect.jobs.trial.spec import JobSpec, TrialSpec
from ksect.jobs.trial.values import format_duration
from ksect.jobs.wording import shortened

_DECLINED = 125


class Trial:
    def __init__(
        self,
        recipe: JobSpec,
        order: TrialSpec,
        surroundings: TrialEnvironment,
        files: Mapping[str, Path],
        folder: Path,
        control: Control,
    ) -> None:
        """`files` are this node's copies of `expect.files()`."""
        self._recipe = recipe
        self._order = order
        self._surroundings = surroundings
        self._folder = folder
        self._control = control
        workspace = surroundings.workspace
        self._outputs = Outputs(workspace, workspace / recipe.test.cwd)
        self._metrics: CurvesCheck | None = None
        self._checks: list[OutputCheck | CurvesCheck] = []
        for kind, options in recipe.expect.checks().items():
            shipped = files.get(f"{kind}.reference")
            if data := files.get(f"{kind}.data"):
                options = options.model_copy(update={"data": data})
            if isinstance(options, ExpectedMetrics):
                self._metrics = CurvesCheck(options, shipped, self._outputs, folder, self._log)
                self._checks.append(self._metrics)
            else:
                self._checks.append(
                    OutputCheck(kind, options, shipped, self._outputs, folder, control)
                )

    def run(self) -> TrialReport:
        # An output may come from the build, so old ones go before that.
        for check in self._checks:
            check.delete_old_output()
        if self._recipe.build and (failed := self._build(self._recipe.build)):
            return failed
        return self._test()

    def _build(self, build: BuildSettings) -> TrialReport | None:
        """A report if the build fails."""
        self._control.enter("building")
        workspace = self._surroundings.workspace
        outputs = Outputs(workspace, workspace)
        outputs.delete_matching(build.log)
        launch = self._surroundings.launch(build, workspace)
        ending = run_command(launch, self._folder / BUILD_LOG, self._control)
        with Log(self._folder / BUILD_LOG, outputs.matching(build.log)).gathered(workspace) as log:
            signature = ""
            if ending.exit_code is None:
                cause = f"ran out of time after {format_duration(build.timeout or 0)}"
            elif ending.exit_code:
                crash = describe_crash(ending.exit_code, log)
                cause, signature = crash.description, crash.signature
            elif build.fail_pattern and (line := log.line_matching(build.fail_pattern)) is not None:
                cause = f"logged a line that matches fail_pattern: {shortened(line)}"
            else:
                return None
            raise_if_log_shows_fault(log)
        return TrialReport(
            verdict="skip",
            failure="build",
            signature=signature,
            detail=f"The build {cause}",
            exit_code=ending.exit_code,
        )

    def _test(self) -> TrialReport:
        self._control.enter("testing")
        self._outputs.delete_matching(self._recipe.test.log)
        early = self._metrics.early_stop(self._control) if self._metrics else None
        launch = self._surroundings.launch(self._recipe.test, self._outputs.cwd)
        has_diverged = early.has_diverged if early and self._order.stops_early else None
        ending = run_command(launch, self._folder / TEST_LOG, self._control, has_diverged)
        self._control.enter("judging")
        with self._log().gathered(self._outputs.cwd) as log:
            if self._metrics and early and early.divergence and ending.exit_code is None:
                report = _mismatch_report(self._metrics.stopped_at(early.divergence))
                report = report.model_copy(update={"stopped_early": True})
            else:
                report = self._judge_ending(ending, log) or self._judge_outputs(ending, log)
            facts: dict[str, Any] = {"exit_code": ending.exit_code}
            crashed = report.verdict == "bad" and report.failure != "mismatch"
            if crashed and self._metrics and early and not self._order.is_reference:
                facts["diverged_first"] = self._metrics.diverged_before_ending(early, self._control)
            patches = self._recipe.layout.patches
            if self._recipe.coverage and patches.measures_coverage:
                facts["coverage"] = Coverage(**patches.coverage(self._order.subset, log.blocks()))
        return report.model_copy(update=facts)

    def _judge_ending(self, ending: ExitStatus, log: Log) -> TrialReport | None:
        """A report if the way in which the test ended settles the verdict."""
        test = self._recipe.test
        if ending.exit_code == _DECLINED:
            detail = f"The test declined to judge: it exited with status {_DECLINED}."
            return TrialReport(verdict="skip", failure="declined", detail=detail)
        if ending.exit_code is None:
            raise_if_log_shows_fault(log)
            detail = f"The test ran out of time after {format_duration(test.timeout or 0)}."
            return TrialReport(verdict=test.on_timeout, failure="timeout", detail=detail)
        if ending.exit_code and not test.ignore_exit:
            raise_if_log_shows_fault(log)
            crash = describe_crash(ending.exit_code, log)
            detail = f"The test {crash.description}"
            return TrialReport(
                verdict="bad", failure="exit", signature=crash.signature, detail=detail
            )
        return None

    def _judge_outputs(self, ending: ExitStatus, log: Log) -> TrialReport:
        mismatch = self._first_mismatch(log)
        if mismatch is None:
            expect = self._recipe.expect
            holds = " and every expectation holds" if expect.contains or self._checks else ""
            ended = "ended" if ending.exit_code else "exited with status 0"
            return TrialReport(verdict="good", detail=f"The test {ended}{holds}.")
        hints = []
        if mismatch.unfinished:
            raise_if_log_shows_fault(log)
            if self._recipe.test.log and not log.files:
                hints.append(f"No file matches test.log, {self._recipe.test.log}.")
            if ending.exit_code:
                hints.append(f"The test {describe_crash(ending.exit_code, log).description}")
            if crash := hidden_crash(log):
                mismatch = replace(mismatch, signature=crash.signature)
                if not ending.exit_code:
                    hints.append(f"The test {crash.description}")
        return _mismatch_report(mismatch, *hints)

    def _first_mismatch(self, log: Log) -> Mismatch | None:
        """What needs the baseline comes last, so that a trial that fails anyway does not wait."""
        missing = [check.find_output() for check in self._checks]
        wanted = self._recipe.expect.contains
        if mismatch := next(filter(None, missing), None):
            return mismatch
        if wanted and (mismatch := check_contains(wanted, log)):
            return mismatch
        for check in sorted(self._checks, key=lambda check: check.options.reference == BASELINE):
            self._control.raise_if_cancelled()
            if check.options.reference != BASELINE:
                mismatch = check.compare(None)
            elif self._order.is_reference:
                mismatch = check.become_reference()
            else:
                mismatch = check.compare(self._control.wait_for_reference())
            if mismatch:
                return mismatch
        return None

    def _log(self) -> Log:
        return Log(self._folder / TEST_LOG, self._outputs.matching(self._recipe.test.log))


def _mismatch_report(mismatch: Mismatch, *hints: str) -> TrialReport:
    return TrialReport(
        verdict="bad",
        failure="mismatch",
        signature=mismatch.signature,
        detail=" ".join([mismatch.detail, *hints]),
        expected=mismatch.expected,
        actual=mismatch.actual,
    )
