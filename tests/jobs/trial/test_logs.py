import json
import subprocess
import sys
import tracemalloc

import pytest

from ksect.jobs.trial.diagnosis import describe_crash
from ksect.jobs.trial.expect.contains import check_contains
from ksect.jobs.trial.logs import Log
from ksect.jobs.verdict import LACKING
from tests.jobs.trial.rig import Rig
from tests.workspaces import write


@pytest.fixture
def log_of(tmp_path):
    def make(content):
        (tmp_path / "log").write_bytes(content if isinstance(content, bytes) else content.encode())
        return Log(tmp_path / "log")

    return make


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbfloss: 2.5\r\ndone\r\n",
        b"\x1b[32mloss:\x1b[0m \x1b[1m2.5\x1b[0m\ndone",
        b" 10%\r100%\rloss: 2.5\rdone\n",
        b"\xff\x00\xfe junk\n[rank0]: loss: 2.5\ndone\n",
        "loss: 2.5\r\ndone\r\n".encode("utf-16"),
        "loss: 2.5\r\ndone\r\n".encode("utf-16-be"),
        "loss: 2.5\r\ndone\r\n".encode("utf-32"),
        # Zeros at the start do not make these UTF-16 or UTF-32.
        pytest.param(b"\0" * 5000 + b"\nloss: 2.5\ndone\n", id="truncated while open"),
        b"\0loss: 2.5\ndone\n",
        b"\0\0\0loss: 2.5\ndone\n",
        b".\0./a\0\nloss: 2.5\ndone\n",
    ],
)
def test_logs_as_programs_write_them(log_of, content):
    log = log_of(content)
    assert check_contains("loss: 2.5\ndone", log) is None
    assert check_contains("loss: 2.6", log).actual.endswith("loss: 2.5")
    assert log.line_matching("^done$") == "done"


@pytest.mark.parametrize("of_file", ["utf-8", "utf-16"])
@pytest.mark.parametrize("of_output", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-be"])
def test_gathered_files_are_one_log_whatever_their_encodings(tmp_path, of_output, of_file):
    (tmp_path / "output").write_bytes("\ufeffstarted\n".encode(of_output))
    (tmp_path / "rank0").write_bytes("loss ≈ 2.5\n".encode(of_file))
    with Log(tmp_path / "output", [tmp_path / "rank0"]).gathered(tmp_path):
        pass
    assert list(Log(tmp_path / "output").last_lines()) == ["started", "==> rank0 <==", "loss ≈ 2.5"]


def test_text_is_found_across_blocks_in_little_memory(log_of):
    log = log_of(b"x" * (32 * 2**20 - 3) + b"needle")
    tracemalloc.start()
    assert log.contains("needle")
    assert check_contains("needles", log).actual.startswith("xxx")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16 * 2**20


def test_the_nearest_line_is_that_of_the_same_step(log_of):
    lines = (f"[t] step {n} | lm loss: {9 - n / 1000:.4f} | norm: 1.5\n" for n in range(9000))
    mismatch = check_contains("step 4000 | lm loss: 5.0010 | norm: 1.5", log_of("".join(lines)))
    assert mismatch.actual == "[t] step 4000 | lm loss: 5.0000 | norm: 1.5"
    assert mismatch.signature == ""


def traceback_of(code, prefix=""):
    output = subprocess.run([sys.executable, "-S", "-c", code], capture_output=True, text=True)
    return "".join(prefix + line for line in output.stderr.splitlines(keepends=True))


def test_a_signature_names_the_root_exception_on_any_rank(log_of):
    launcher = traceback_of("class ChildFailedError(Exception): ...\nraise ChildFailedError('x')")
    peer = traceback_of("raise RuntimeError('Connection closed by peer')", "[rank0]: ")
    for text in (
        traceback_of("{}['bias']"),
        traceback_of("\n\n{}['weight']", "[rank3]: ") + peer + launcher,
        traceback_of("{}[1]", "[default1]:[rank1]: ") + "cleaning up\n",
        "    def test_it():\n>       {}[1]\nE       KeyError: 1\n\n1 failed\n",
    ):
        assert describe_crash(1, log_of(text)).signature == "exit 1: KeyError"
    custom = traceback_of("class Diverged(Exception): ...\nraise Diverged")
    assert describe_crash(1, log_of(custom)).signature == "exit 1: Diverged"
    assert describe_crash(1, log_of("E   assert 1 == 2\n")).signature == "exit 1: AssertionError"
    assert describe_crash(2, log_of("Error: no luck\n")).signature == "exit 2"
    assert describe_crash(-9, log_of("")).signature == "signal SIGKILL"


def test_a_signature_shows_when_the_message_says_that_something_is_missing(log_of):
    for text in ("--fused requires --bf16\n", traceback_of("assert 0, 'flash needs bf16'")):
        assert LACKING in describe_crash(1, log_of(text)).signature
    for text in ("wrong loss\n", traceback_of("raise RuntimeError('a leaf that requires grad')")):
        assert LACKING not in describe_crash(1, log_of(text)).signature


def call(target, patch):
    return (
        f"=== In patch call, orign_import: {target}, patch_import: {patch['patch_import']}, "
        f"patch_name: {patch['patch_name']}, condition: {patch['condition']}"
    )


def test_coverage_is_over_the_trials_own_patches(tmp_path):
    def patch(name, *condition):
        return {"patch_import": f"new.{name}", "patch_name": name, "condition": list(condition)}

    conditional = patch("f", "args.x == 'a'")
    manifest = {
        "'old.f'": [patch("f"), conditional],
        "old.g": [patch("g")],
        "'old.h'": [patch("h")],
        "old.left_out": [patch("i")],
    }
    log = f"[rank0]: {call('old.f', conditional)}"
    log += f"{call('old.g', patch('g'))}step 1\n"
    rig = Rig(tmp_path, {"calls": log})
    write(tmp_path, {"patches.json": json.dumps(manifest)})
    assert rig.trial("cat calls", 0b0111, patches="patches.json").coverage.model_dump() == {
        "targets": {"hit": 2, "total": 3},
        "patches": {"hit": 2, "total": 4},
        "not_hit": {"'old.f'": [patch("f")], "'old.h'": [patch("h")]},
    }
