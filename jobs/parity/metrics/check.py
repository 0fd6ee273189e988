"""`compare metrics` as a key of `expect` and as a job."""

from ksect.jobs.parity.check import Expected, PlotFile, TwoFiles
from ksect.jobs.parity.metrics.model import MetricOptions, MetricsResult
from ksect.jobs.values import Output


class ExpectedMetrics(Expected, MetricOptions):
    description = "Loss curves and the like agree with the reference, step by step."
    judged_first = True  # it is the cheapest, and names the step

    path: Output | None = None
    """The file or glob, from `test.cwd`, that holds the metrics. Default: the test's log."""


class MetricsCheck(TwoFiles, MetricOptions):
    result, expected = MetricsResult, ExpectedMetrics

    plot: PlotFile | None = None
    """Draw the curves into this PNG file."""
