"""A parity check as a job of a sweep."""

from ksect.jobs.errors import KsectError
from ksect.jobs.model import Result
from ksect.jobs.parity.registry import Check
from ksect.orchestrator.commands.check import draw_plot
from ksect.orchestrator.scheduling.jobs import JobRun


class CheckJob(JobRun):
    @property
    def check(self) -> Check:
        assert isinstance(self.job.config, Check)
        return self.job.config

    def end(self, outcome: Result | Exception) -> None:
        if isinstance(outcome, Exception):
            self.fail(outcome)
            return
        try:
            draw_plot(self.check, outcome)
        except KsectError as error:
            self.fail(error)
        else:
            self.finish(outcome)
