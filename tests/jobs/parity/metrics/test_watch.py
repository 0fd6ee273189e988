import random

import pytest

from ksect.jobs.logs import GrowingLog
from ksect.jobs.parity.metrics.compare import compare_curves
from ksect.jobs.parity.metrics.model import MetricOptions
from ksect.jobs.parity.metrics.read import read_curves
from ksect.jobs.parity.metrics.watch import DivergenceWatch
from tests.jobs.parity.metrics.runs import megatron, write

STYLES = {
    "pairs": lambda step, loss: f"\x1b[32mstep {step} loss {loss}\x1b[0m\n",
    "megatron": megatron,
    "bare": lambda step, loss: f"{step} {loss}\n",
    "trainer": lambda step, loss: f" 10%|█ | {step}/9 [00:00<00:01]\r  \r{{'loss': '{loss}'}}\n",
    "json": lambda step, loss: f'{{"step": {step}, "loss": "{loss}"}}\n',
    "epochs": lambda step, loss: f"epoch {step // 4} step {step % 4} loss {loss}\n",
}


def first_report(folder, reference, text, options):
    log = GrowingLog(write(folder, "running", text))
    watch = DivergenceWatch(reference, options)
    return next(filter(None, map(watch.feed, log.new_lines())), None)


def lines(style, losses):
    return "".join(STYLES[style](step, loss) for step, loss in enumerate(losses, 1))


@pytest.mark.parametrize(
    ("reference", "style"),
    [
        *((lines(style, [4.0, 3.0, 2.0, 1.0]), style) for style in STYLES),
        (lines("bare", [4.0, 3.0, 2.0, 1.0]), "megatron"),
        (lines("json", [4.0, 3.0, 2.0, 1.0]), "trainer"),
        ('{"lm loss": [4.0, 3.0, 2.0, 1.0]}', "megatron"),
    ],
    ids=lambda value: value[:10],
)
def test_it_stops_at_the_first_step_that_diverges(tmp_path, reference, style):
    options = MetricOptions(atol=0.1)
    curves = read_curves([write(tmp_path, "a", reference)], options)
    assert first_report(tmp_path, curves, lines(style, [4.0, 3.05, 2.0, 1.0]), options) is None
    found = first_report(tmp_path, curves, lines(style, [4.0, 3.05, 2.5]), options)
    assert (found.step, found.a, found.b) == (3, 2.0, 2.5)


def random_stream(rng, style, faults):
    """With restarts, late starts, other intervals, two ranks and validation lines."""
    steps = list(range(rng.choice([0, 1, 1, 1, 3]), 9, rng.choice([1, 1, 1, 2])))
    if rng.random() < 0.3:
        steps[3:3] = steps[1:3]
    text = ""
    for step in steps:
        loss = 10.0 - step + rng.choice([0, 0, 0.01])
        text += STYLES[style](step, rng.choice([loss + 0.5, "nan"]) if step in faults else loss)
        if rng.random() < 0.1:
            text += rng.choice(
                [f"eval step {step} loss 77.0\n", STYLES[style](step, loss), "0 8\n"]
            )
    return text


def test_it_reports_nothing_that_the_finished_logs_would_not(tmp_path):
    rng = random.Random(0)
    reports = 0
    for _ in range(600):
        options = MetricOptions(names=rng.choice([[], ["loss"]]), atol=rng.choice([0, 0.1, 0.1]))
        styles = rng.sample(list(STYLES), 2)
        a, b = (
            [
                random_stream(rng, rng.choice(styles), rng.sample(range(4, 30), 2))
                for _ in range(rng.choice([1, 1, 2]))
            ]
            for _ in "ab"
        )
        reference, run = (
            read_curves([write(tmp_path, str(i), text) for i, text in enumerate(texts)], options)
            for texts in (a, b)
        )
        for stream in b:
            if found := first_report(tmp_path, reference, stream, options):
                reports += 1
                final = compare_curves(reference, run, options).first_divergence
                assert final
                assert final.step <= found.step
    assert reports > 100
