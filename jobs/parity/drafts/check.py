"""`compare drafts` as a key of `expect` and as a job."""

from ksect.jobs.parity.check import Expected, TwoFiles
from ksect.jobs.parity.drafts.model import DraftOptions, DraftsResult
from ksect.jobs.values import Output


class ExpectedDrafts(Expected, DraftOptions):
    description = "A speculative decoder's drafts agree with the reference."

    path: Output
    """The drafts that the test writes, from `test.cwd`."""


class DraftsCheck(TwoFiles, DraftOptions):
    result, expected = DraftsResult, ExpectedDrafts
