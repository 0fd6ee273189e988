"""Every example under configs/ gives the answer that its README promises."""

from pathlib import Path

import pytest

CONFIGS = Path(__file__).resolve().parents[2] / "configs"
CLIP = "'minitron.optim.clip_gradients'"
UPDATE = "'minitron.optim.update'"
SAVE = "'minitron.training.save_checkpoint'"


@pytest.fixture
def example(ksect_cli, tmp_path):
    def run(command, config, *options, status=0, ksect=ksect_cli):
        # Two workers waste few trials, which matters where each one imports torch.
        options = ("--workers", "2", *options, "--json")
        finished = ksect(command, CONFIGS / config, *options, cwd=tmp_path)
        assert finished.returncode == status, finished.stdout + finished.stderr
        return finished.json

    return run


def culprits(result):
    assert (result["status"], result["complete"]) == ("found", True)
    return {tuple(culprit["patches"]): culprit["failure"] for culprit in result["culprits"]}


def test_gpt2_loses_dropout_after_its_first_validation(example, ksect_on_ray):
    fewest_trials = "--set=search.confirmations=1", "--workers=1"
    result = example("bisect", "gpt2/bisect.yaml", *fewest_trials, ksect=ksect_on_ray)
    assert culprits(result) == {("31-hoist-train-mode.patch",): "mismatch"}
    assert result["remove"] == ["31-hoist-train-mode.patch"]


@pytest.mark.parametrize(
    ("config", "culprit"),
    [
        ("gpt2/checkpoint.yaml", "31-hoist-train-mode.patch"),
        ("drafts/bisect.yaml", "--int8-experts"),
    ],
)
def test_one_patch_alone_changes_the_output(example, config, culprit):
    assert example("test", config, f"--without={culprit}")["verdict"] == "good"
    assert example("test", config, f"--only={culprit}", status=1)["failure"] == "mismatch"


def test_manifest_clips_each_gradient_in_place_of_their_norm(example):
    source = CONFIGS / "manifest/stack/framework/minitron/optim.py"
    before = source.read_bytes()
    result = example("bisect", "manifest/bisect.yaml")
    assert culprits(result) == {(CLIP,): "mismatch"}
    assert result["remove"] == [CLIP]
    assert source.read_bytes() == before  # although the merge tool edits in place


def test_manifest_coverage_lists_what_the_test_never_called(example):
    coverage = example("test", "manifest/bisect.yaml", "--without", CLIP)["coverage"]
    assert coverage["targets"] == {"hit": 8, "total": 9}
    assert coverage["patches"] == {"hit": 8, "total": 10}
    assert SAVE in coverage["not_hit"]


def test_manifest_merge_error_fails_the_build_despite_exit_0(example):
    result = example("test", "manifest/bisect.yaml", "--only", UPDATE, status=3)
    assert (result["verdict"], result["failure"]) == ("skip", "build")
    assert "[ERROR] fused_update does not load" in result["detail"]


@pytest.mark.parametrize("config", ["interacting/bisect.yaml", "interacting/pooled.yaml"])
def test_export_has_two_culprits_and_a_pair(example, config):
    result = example("bisect", config)
    assert culprits(result) == {
        ("--two-decimals",): "mismatch",
        ("--latin-1",): "exit",
        ("--decimal-comma", "--unquoted"): "exit",
    }
    assert sorted(result["remove"]) == ["--latin-1", "--two-decimals", "--unquoted"]


def test_flaky_estimate_is_biased_by_coarse_coordinates(example):
    # The trials really are random, so this test is only as reliable as the confidence it asks for.
    result = example("bisect", "flaky/bisect.yaml", "--set", "search.confidence=0.9999")
    assert [culprit["patches"] for culprit in result["culprits"]] == [["--byte-coordinates"]]
    assert result["confidence"] >= 0.9999


def test_sweep_runs_every_kind_of_job(example, ksect_on_ray):
    jobs = example("sweep", "sweep.yaml", status=1, ksect=ksect_on_ray)["jobs"]
    assert [(job["result"]["kind"], job["status"]) for job in jobs] == [
        ("bisect", "found"),  # kary
        ("bisect", "found"),  # pooled
        ("test", "pass"),
        ("inspect", "pass"),
        ("checkpoints", "fail"),  # bf16
        ("checkpoints", "pass"),  # fp32
        ("metrics", "pass"),  # fp32, exactly
        ("metrics", "pass"),  # fp32, within 1%
        ("metrics", "pass"),  # bf16, within 1%
        ("drafts", "pass"),  # batched
        ("drafts", "fail"),  # int8
        ("tokenizers", "fail"),
    ]
    assert [job["result"]["remove"] for job in jobs[:2]] == [[CLIP], [CLIP]]
    assert jobs[3]["result"]["family"] == "gpt2"
