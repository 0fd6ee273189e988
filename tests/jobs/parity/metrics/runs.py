"""Small logs in the shapes that training programs write."""

from ksect.jobs.parity.metrics.compare import compare
from ksect.jobs.parity.metrics.model import MetricOptions
from ksect.jobs.parity.metrics.read import read_curves


def megatron(step, loss, norm=1.5, milliseconds=700.0):
    loss_field = "" if loss is None else f" lm loss: {loss} |"
    return (
        f" [2025-04-25 16:47:24] iteration {step:8}/      10 | consumed samples: {8 * step:12} | "
        f"elapsed time per iteration (ms): {milliseconds} | learning rate: 1.000000E-05 |"
        f"{loss_field} loss scale: 1.0 | grad norm: {norm} | number of nan iterations:   0 |\n"
    )


def log(steps, **changed):
    """`s3=9.0` changes the loss of step 3."""
    return "".join(f"step {step} loss {changed.get(f's{step}', 1 / step)}\n" for step in steps)


def write(folder, name, content):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def read(folder, content, name="run.log", **options):
    """{name: {step: value}}"""
    curves = read_curves([write(folder, name, content)], MetricOptions(**options))
    return {one.name: one.first for series in curves.metrics.values() for one in series}


def compared(folder, a, b, **options):
    return compare(write(folder, "a.log", a), write(folder, "b.log", b), MetricOptions(**options))


def parting(result):
    found = result.first_divergence
    assert result.status == ("fail" if found else "pass")
    return found and (found.step, found.metric, found.a, found.b)
