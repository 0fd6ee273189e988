"""Results and run folders to draw. Each builder puts `text` wherever a user's text can come."""

import json
import shlex

from ksect.jobs import subsets
from ksect.jobs.parity.checkpoints.model import CheckpointsResult
from ksect.jobs.parity.drafts.model import DraftsResult
from ksect.jobs.parity.inspection.model import InspectResult
from ksect.jobs.parity.metrics.model import MetricsResult
from ksect.jobs.parity.tokenizers.model import TokenizersResult
from ksect.jobs.trial.report import TrialReport
from ksect.orchestrator.results import BisectResult, ErrorResult, SweepResult, TestResult
from ksect.orchestrator.store.folder import JOURNAL, trial_folder
from ksect.orchestrator.store.journal import TrialRecord

HOSTILE = (
    "<script>alert(1)</script><img src=x> [bold red]x[/] \x1b[2J\x07\x00\x9b \u202e\udcff "
    '"it\'s" `id` ``|`` @octocat #1 :tada: $(id) ]]> &amp; {0} $\\frac{$ é字'
)


def write_trial(folder, number, subset, verdict, log="", purpose="probe"):
    report = None
    if verdict != "cancelled":
        failure = {"bad": "mismatch", "skip": "build"}.get(verdict)
        report = TrialReport(verdict=verdict, failure=failure, detail=failure or "")
    record = TrialRecord(
        trial=number,
        state="finished" if report else "cancelled",
        subset=subsets.encode(subset),
        purpose=purpose,
        node=f"node-{number % 3}",
        worker=number % 8,
        started=number,
        seconds=12.5,
        report=report,
    )
    with (folder / JOURNAL).open("a") as journal:
        journal.write(json.dumps(record.model_dump(mode="json")) + "\n")
    trial_folder(folder, number).mkdir(parents=True)
    (trial_folder(folder, number) / "test.log").write_text(log, errors="replace")


def training_log(run, drift=0.0, text="ready"):
    lines = [f"workspace /tmp/ksect-{run:08x}/worker-{run}/src, port {29500 + run}", text]
    for step in range(1, 41):
        loss = 10 / step**0.3 + (drift if step >= 12 else 0)
        lines.append(
            f"[2025-03-0{run} 10:0{run}:{step:02d}] iteration {step} | "
            f"elapsed time per iteration (ms): {run * 97.5 + step} | lm loss: {loss:.6f}"
        )
    return "\n".join(lines) + "\n"


def bisection(folder, text="0031-fuse.patch", size=48, position=31):
    good, bad = subsets.prefix(position - 1), subsets.prefix(position)
    write_trial(folder, 1, 0, "good", purpose="baseline")
    write_trial(folder, 2, subsets.prefix(size), "bad", purpose="whole")
    write_trial(folder, 3, subsets.prefix(size // 3), "cancelled")
    write_trial(folder, 4, good, "good", training_log(1, text=text) + text)
    write_trial(folder, 5, bad, "bad", training_log(2, 0.25, text) + text)
    (trial_folder(folder, 5) / "checks").mkdir()
    (trial_folder(folder, 5) / "checks/metrics.json").write_text(
        json.dumps(metrics(folder).to_dict())
    )
    culprit = {
        "patches": [text],
        "needs": [f"before {text}"],
        "failure": "mismatch",
        "detail": f"the log lacks {text}",
        "expected": "lm loss: 3.306603",
        "actual": "lm loss: 3.556603",
        "positions": [position],
        "texts": [f"--- a/model.py\n+++ b/model.py\n@@ -1 +1 @@\n-eps = 1e-5\n+eps = {text}\n"],
        "good_trials": [4],
        "bad_trials": [5],
        "good_log": "trials/0004/test.log",
        "bad_log": "trials/0005/test.log",
        "reproduce": shlex.join(["ksect", "test", "bisect.yaml", "--only", text]),
    }
    return BisectResult(
        status="found",
        detail=f"{text} makes the test fail.",
        notes=[f"A note on {text}."],
        culprits=[culprit],
        suspects=[f"maybe {text}"],
        remove=[text],
        complete=True,
        trials=5,
        patch_count=size,
        seconds=75,
    )


def single_test(folder, text="Traceback"):
    write_trial(folder, 1, 3, "bad", f"starting\n{text}\nthe test's last line\n")
    build = "".join(f"merged {number}\n" for number in range(100))
    (trial_folder(folder, 1) / "build.log").write_text(build)
    coverage = {
        "targets": {"hit": 1, "total": 2},
        "patches": {"hit": 3, "total": 4},
        "not_hit": {text: [{"patch_name": text}]},
    }
    return TestResult(
        status="fail",
        verdict="bad",
        failure="exit",
        detail=f"The test exited 1: {text}",
        actual=text,
        coverage=coverage,
        trial=1,
        build_log="trials/0001/build.log",
        test_log="trials/0001/test.log",
        workspace=text,
        node=text,
    )


def inspection(folder, text="model.wte.weight"):
    return InspectResult(
        detail="A gpt2 checkpoint of 1 tensor.",
        path=text,
        tensors=1,
        elements=6,
        bytes=2048,
        dtypes={"BF16": 1},
        metadata={"format": text},
        prefixes={text: 1},
        components={"denoiser": 0, "vae": 0, "text_encoder": 0, "other": 1},
        samples={"other": [text]},
        family="gpt2",
        adapter=False,
        complete=None,
        missing=[],
        tensor_list=[
            {"name": text, "shape": [2, 3], "dtype": "BF16", "bytes": 12, "component": "other"}
        ],
    )


def checkpoints(folder, text="h.0.attn.weight"):
    figures = {"count": 1, "elements": 6, "max_abs": 0.5, "max_rel": "inf", "mean_abs": 0.1}
    a, b = {"shape": [2, 3], "dtype": "F32"}, {"shape": [3, 2], "dtype": "F32"}
    return CheckpointsResult(
        status="fail",
        detail="1 tensor differs.",
        a=text,
        b="b.safetensors",
        common_count=2,
        only_in_a=[f"{text}.{number}" for number in range(30)],
        only_in_b=[],
        prefixes={text: {"a": 32, "b": 2}},
        mismatched=[{"name": text, "a": a, "b": b}],
        different=[{"name": text, "cosine": "nan", **figures}],
    )


def drafts(folder, text="a_drafts.pt"):
    return DraftsResult(
        status="fail",
        detail="3 blocks differ.",
        a=text,
        b="b_drafts.pt",
        rounds=4,
        A={"blocks": 8, "block_equal": 0.625, "first_diff_pos": [0, 2, 1], "blocks_different": 3},
        B={"blocks": 0, "block_equal": None, "first_diff_pos": [], "blocks_different": 0},
        routing_rows_same_expert_set={"stage0": 0.75, "stage1": None},
        position_equal={"A": [1, 0.75, 0.625], "B": []},
        first_different_rounds=[1, 3],
    )


def tokenizers(folder, text="gpt2"):
    return TokenizersResult(
        status="fail",
        detail="9 of 10 records differ.",
        a_name=text,
        b_name="bert",
        records=10,
        records_different=9,
        a={"total": 120, "mean": 12, "max": 19},
        b={"total": 130, "mean": 13, "max": 22},
        difference={"mean": -1, "std": 1.5},
        same_ids=0.1,
        most_different=[{"line": 7, "a": 19, "b": 22, "first_diff_pos": 0, "text": text}],
        vocabulary={
            "a": 500,
            "b": 300,
            "only_in_a": 200,
            "only_in_b": 0,
            "different_id": 0,
            "examples": {"only_in_a": [text]},
        },
        special_tokens=[{"name": "eos_token", "a": text, "b": None, "a_id": 5, "b_id": None}],
        histograms={
            "a": {"start": 4, "width": 5, "counts": [3, 4, 2, 1]},
            "b": {"start": 4, "width": 5, "counts": [2, 4, 2, 2]},
            "difference": {"start": -3, "width": 1, "counts": [1, 3, 3, 2, 1]},
        },
    )


def metrics(folder, text="lm loss", a=None, b=None):
    a = a or [10 / step**0.3 for step in range(1, 41)]
    b = b or [*a[:11], *(value + 0.25 for value in a[11:30]), "nan", None, *a[32:]]
    summary = {"name": text, "steps": 39, "different": 21, "first_different_step": 12}
    curve = {"steps": list(range(1, len(a) + 1)), "a": a, "b": b}
    return MetricsResult(
        status="fail",
        detail="The runs part at step 12.",
        steps=40,
        first_divergence={"step": 12, "metric": text, "a": 4.745, "b": 4.995},
        metrics=[{**summary, "max_abs": 0.25, "max_rel": 0.07, "curve": curve}],
    )


def error(folder, text="a.safetensors"):
    return ErrorResult(kind="checkpoints", message=f"{text}: no such file")


def sweep(folder, text="a.json"):
    results = [
        *(BisectResult(status=status) for status in ("no_failure", "found", "inconclusive")),
        BisectResult(status="baseline_fails"),
        inspection(folder, text),
        checkpoints(folder, text),
        error(folder, text),
    ]
    jobs = [
        {
            "name": "merge",
            "params": {"dtype": ["bf16", "fp32"][number % 2], "patches": f"{number // 2} {text}"},
            "status": result.status,
            "result": result,
            "folder": f"jobs/{number}",
        }
        for number, result in enumerate(results)
    ]
    return SweepResult(status="fail", detail="5 of 7 jobs failed.", name=text, jobs=jobs)


BUILDERS = [
    bisection,
    single_test,
    inspection,
    checkpoints,
    drafts,
    tokenizers,
    metrics,
    error,
    sweep,
]
