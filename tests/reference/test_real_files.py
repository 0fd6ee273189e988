"""Files of real runs that are not ours to commit, in the folder KSECT_REFERENCE_DATA."""

import json
import os
from pathlib import Path

import pytest

from ksect import compare_drafts, compare_metrics
from ksect.jobs.parity.tensors.reader import read_checkpoint
from ksect.jobs.patches.registry import load_patches
from ksect.jobs.trial.report import Coverage
from tests.jobs.parity.checkpoint_files import save_sparse
from tests.jobs.parity.checkpoints.test_inputs import refusal
from tests.jobs.parity.inspection.test_inspect import inspected
from tests.jobs.parity.metrics.runs import parting
from tests.jobs.trial.test_logs import call


def reference_data(name):
    return Path(os.environ["KSECT_REFERENCE_DATA"], name)


def test_real_curves():
    logs, golden = reference_data("logs"), reference_data("golden")
    for path in [*logs.iterdir(), *golden.iterdir()]:
        result = compare_metrics(path, path)
        assert result.status == "pass"
        assert result.steps >= 10
    for run in ("pretrain", "sft"):
        a, b = (logs / f"mindspeed_ds3_{run}_{kind}.log" for kind in ("det", "non_det"))
        assert parting(compare_metrics(a, b))[:2] == (1, "grad norm")
        assert parting(compare_metrics(a, b, names=["lm loss"]))[0] in (2, 3)
    a, b = logs / "hf_trainer_v5_trainer_state.json", logs / "hf_trainer_v5_stdout.log"
    assert compare_metrics(a, b, rtol=1e-3).status == "pass"
    a, b = golden / "torchtitan_llama3_cuda.txt", golden / "torchtitan_llama3_rocm_mi350x.txt"
    assert compare_metrics(b, a).metrics[0].max_rel == pytest.approx(0.031, abs=0.001)


@pytest.mark.parametrize(
    ("name", "family", "complete", "missing"),
    [
        ("sd15_complete", "sd1", True, []),
        ("sdxl_complete", "sdxl", True, []),
        ("sd3_complete", "sd3", True, []),
        ("flux_dev_complete", "flux", True, []),
        ("flux_dev_transformer_only", "flux", False, ["vae", "text_encoder"]),
        ("flux_lora_kohya_te1", "flux", None, []),
        ("llama_smollm2_135m", "llama", None, []),
        ("t5_small", "t5", None, []),
    ],
)
def test_real_key_lists(tmp_path, name, family, complete, missing):
    keys = json.loads(reference_data(f"keys/{name}.json").read_text())
    result = inspected(tmp_path, {key: entry["shape"] for key, entry in keys.items()})
    assert (result.family, result.complete, result.missing) == (family, complete, missing)
    assert result.adapter == ("lora" in name)
    found = {row.name: row.component for row in result.tensor_list}
    if complete is not None:
        assert found == json.loads(reference_data(f"labels/{name}.json").read_text())
    elif not result.adapter:
        assert set(found.values()) == {"other"}


def test_a_real_index(tmp_path):
    (real,) = reference_data("index").iterdir()
    weight_map = json.loads(real.read_text())["weight_map"]
    index = tmp_path / "model.safetensors.index.json"
    index.write_bytes(real.read_bytes())
    assert "missing shard model-00001-of-00002.safetensors" in refusal(index)
    for shard in set(weight_map.values()):
        save_sparse(tmp_path / shard, {n: [2] for n in weight_map if weight_map[n] == shard})
    assert read_checkpoint(tmp_path).tensors.keys() == weight_map.keys()


def test_real_captures():
    folder = reference_data("drafts")
    result = compare_drafts(folder / "a_drafts.pt", folder / "b_drafts.pt").to_dict()
    assert [result[window].pop("blocks_different") for window in "AB"] == [21, 49]
    expected = json.loads((folder / "expected.json").read_text())
    assert {key: result[key] for key in expected} == expected


def test_coverage_of_a_real_manifest():
    patches = load_patches(None, str(reference_data("manifest/merge_patch_info.json")), [])
    log = "\n".join(call(key.strip("'"), entry[0]) for key, entry in patches.entries.items())
    coverage = Coverage(**patches.coverage(2 ** len(patches.ids) - 1, [log]))
    assert (coverage.targets.hit, coverage.targets.total) == (196, 196)
    assert (coverage.patches.hit, coverage.patches.total) == (196, 241)
