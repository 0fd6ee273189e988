import os

import pytest
from matplotlib.image import imread

from ksect.jobs.errors import KsectError
from ksect.orchestrator.report.plot import save_plot
from tests.orchestrator.report import samples


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("build", [samples.metrics, samples.tokenizers])
def test_both_sides_and_their_difference_are_drawn(build, tmp_path):
    path = tmp_path / "new" / "plot.png"
    save_plot(build(tmp_path, r"$\frac{$ 字" + samples.HOSTILE), path)
    pixels = (imread(path)[..., :3] * 255).round()
    for colour in ("1f63c6", "d9600f", "7a4fd0"):
        assert (pixels == list(bytes.fromhex(colour))).all(axis=-1).sum() > 50


def test_a_path_that_cannot_be_written_is_bad_input(tmp_path):
    with pytest.raises(KsectError, match="cannot be written"):
        save_plot(samples.metrics(tmp_path), tmp_path)
    assert os.listdir(tmp_path) == []
