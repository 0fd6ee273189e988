import tracemalloc

import pytest

from ksect.orchestrator.report.log_difference import side_by_side
from ksect.orchestrator.report.logs import last_lines
from ksect.orchestrator.report.noise import without_noise


def compare(folder, good, bad, expected=None, actual=None):
    """Each excerpt's title, with the pairs of lines that differ in it."""
    for name, log in (("good", good), ("bad", bad)):
        if log is not None:
            (folder / name).write_bytes(log)
    return {
        excerpt.title: [(row.good, row.bad) for row in excerpt.rows if row.differs]
        for excerpt in side_by_side(folder, "good", "bad", expected, actual)
    }


FIRST = "The logs at their first difference"


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("[2025-03-01 10:00:01.123] go", "[2025-03-02 11:59:59.9] go"),
        ("2025-03-01T10:00:01Z go", "2025-03-02T11:00:02Z go"),
        ("W0301 10:00:01.123000 4321 run.py:766] go", "W0302 11:00:02.456000 987 run.py:766] go"),
        ("elapsed time per iteration (ms): 97.5 |", "elapsed time per iteration (ms): 1203.1 |"),
        ("throughput per GPU (TFLOP/s/GPU): 97.5", "throughput per GPU (TFLOP/s/GPU): 3.1"),
        (
            "{'train_runtime': 1.5, 'steps_per_second': 2}",
            "{'train_runtime': 3, 'steps_per_second': 1}",
        ),
        ("3 passed in 0.12s", "3 passed in 11.50s"),
        ("5/9 [00:01<00:03, 2.50it/s]", "5/9 [00:07<00:11, 1.20s/it]"),
        ("tcp://127.0.0.1:29500 MASTER_PORT=29500", "tcp://127.0.0.1:31007 MASTER_PORT=31007"),
        ("<Model at 0x7f3a9c0012d0> pid=12", "<Model at 0x7fffaa001000> pid=977"),
        ("/tmp/ksect-0a1b2c3d/worker-1/a.py", "/tmp/ksect-ffffffff/worker-7/a.py"),
    ],
)
def test_noise_is_not_a_difference(a, b):
    assert without_noise(a) == without_noise(b)


@pytest.mark.parametrize(
    "line",
    [
        "time 3.1 | lm loss: 1.{}E+01",
        "elapsed time per iteration (ms): 97.5 | grad norm: 12.{}",
        "took 3 s, loss {}",
        "loss {} steps 4",
        "loss 0.123456789{}",
        "loss 1.1234567890{}",
        "RuntimeError: expected {} dimensions",
        "/tmp/ksect-0a1b2c3d/worker-1/trial_{}.py",
        "import {} modules",
    ],
)
def test_results_are_not_noise(line):
    assert without_noise(line.format(1)) != without_noise(line.format(2))


def test_ranks_may_print_in_another_order(tmp_path):
    good = b"rank 0 up\nrank 1 up\n\x1b[32mready\x1b[0m\r\nloss 1.0\n"
    bad = b"rank 1 up\nrank 0 up\n\nready\nloss 1.5 \xff\n"
    found = compare(tmp_path, good, bad, "loss 1.0", "loss 1.5")
    assert found == {FIRST: [((4, "loss 1.0"), (5, "loss 1.5 \ufffd"))]}


def test_a_line_on_one_side_is_a_difference_and_the_deciding_line_follows(tmp_path):
    steps = b"".join(b"step %d\n" % step for step in range(300))
    good = steps + b"10%\r90%\rloss 1.0\n"
    bad = b"fusing\n" + steps + b"10%\r90%\rloss 1.5\n"
    assert compare(tmp_path, good, bad, "loss 1.0", "loss 1.5") == {
        FIRST: [(None, (1, "fusing"))],
        "The line that decided": [((301, "loss 1.0"), (302, "loss 1.5"))],
    }


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_a_log_is_shown_in_the_encoding_in_which_it_was_judged(tmp_path, encoding):
    steps = "the same in both logs, for more than one block\r\n" * 30_000
    good = f"{steps}loss ≈ 1.0\r\ndone\r\n".encode(encoding)
    bad = f"fusing\r\n{steps}loss ≈ 1.5\r\ndone\r\n".encode(encoding)
    assert compare(tmp_path, good, bad, "loss ≈ 1.0", "loss ≈ 1.5") == {
        FIRST: [(None, (1, "fusing"))],
        "The line that decided": [((30_001, "loss ≈ 1.0"), (30_002, "loss ≈ 1.5"))],
    }
    assert last_lines(tmp_path / "bad", 2) == ["loss ≈ 1.5", "done"]


def test_the_deciding_line_is_found_by_a_checks_figure(tmp_path):
    good = b"loss 2.000\n" + b"wait\n" * 9 + b"step 2 loss 1.2340\n"
    bad = b"loss 2.001\n" + b"wait\n" * 9 + b"step 2 loss 1.9870\n"
    found = compare(tmp_path, good, bad, "loss at step 2: 1.234", "loss at step 2: 1.987")
    deciding = ((11, "step 2 loss 1.2340"), (11, "step 2 loss 1.9870"))
    assert found["The line that decided"] == [deciding]


def test_equal_steps_face_each_other_between_extra_lines(tmp_path):
    good = "".join(f"step {step} loss 1.0\n" for step in range(1, 10))
    bad = "".join(f"patch called\nstep {step} loss 1.5\n" for step in range(1, 10))
    found = compare(tmp_path, good.encode(), bad.encode(), "step 9 loss 1.0", "step 9 loss 1.5")
    faced = [(a.text, b.text) for a, b in found["The line that decided"] if a and b]
    assert faced == [(f"step {step} loss 1.0", f"step {step} loss 1.5") for step in (8, 9)]


def test_a_log_that_stops_early_or_is_empty(tmp_path):
    assert compare(tmp_path, b"a\nb\n", b"a\n") == {FIRST: [((2, "b"), None)]}
    assert compare(tmp_path, b"a\n", b"a\n") == {"The ends of the logs": []}
    assert compare(tmp_path, b"", b"") == {}
    assert last_lines(tmp_path / "missing", 2) == []


def test_huge_logs_cost_little_memory(tmp_path):
    for name, loss in (("good", b"1.0"), ("bad", b"1.5")):
        with (tmp_path / name).open("wb") as log:
            log.write(b"start\n")
            log.seek(200 * 2**20)  # one line of zeros
            log.write(b"\nloss " + loss + b"\ndone\n")
    tracemalloc.start()
    found = compare(tmp_path, None, None, "loss 1.0", "loss 1.5")
    end = last_lines(tmp_path / "bad", 2)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert found == {"The line that decided": [((3, "loss 1.0"), (3, "loss 1.5"))]}
    assert end == ["loss 1.5", "done"]
    assert peak < 10 * 2**20
