import pytest
import torch

from tests.jobs.parity.checkpoint_files import compared

MATRIX = torch.arange(1200.0).reshape(40, 30)
MODEL = {"model.embed.weight": MATRIX, "model.norm.weight": torch.ones(30)}


def test_keys_prefixes_and_shapes(tmp_path):
    b = {"model.embed.weight": MATRIX[:9], "head.bias": torch.ones(2)}
    result = compared(tmp_path, MODEL, b).to_dict()
    assert (result["status"], result["common_count"], result["different"]) == ("fail", 1, [])
    assert (result["only_in_a"], result["only_in_b"]) == (["model.norm.weight"], ["head.bias"])
    assert result["prefixes"] == {"head": {"a": 0, "b": 1}, "model": {"a": 2, "b": 1}}
    assert result["mismatched"][0]["b"] == {"shape": [9, 30], "dtype": "F32"}
    assert result["notes"] == []


def test_the_detail_says_by_how_much(tmp_path):
    b = MODEL | {"model.norm.weight": torch.full((30,), 1.5)}
    assert "model.norm.weight (by 0.5; 30 of 30" in compared(tmp_path, MODEL, b).detail
    assert "the largest error is 0.5" in compared(tmp_path, MODEL, b, atol=1).detail
    result = compared(tmp_path, MODEL, b, keys_only=True)
    assert (result.status, "not compared" in result.detail) == ("pass", True)


@pytest.mark.parametrize(
    ("start", "wrapper"),
    [
        ("module.model.", "module."),
        ("_orig_mod.module.model.", "_orig_mod.module."),
        ("model._orig_mod.", "_orig_mod."),
        ("net.model.", "net."),
    ],
)
def test_a_wrapper_prefix_is_pointed_out(tmp_path, start, wrapper):
    wrapped = {name.replace("model.", start): tensor for name, tensor in MODEL.items()}
    result = compared(tmp_path, MODEL, wrapped)
    assert (result.status, result.common_count) == ("fail", 0)
    (note,) = result.notes
    assert f"B's names have the wrapper prefix `{wrapper}`" in note
    assert "so do their values" in note
    wrapped[f"{start}norm.weight"] = torch.zeros(30)
    (note,) = compared(tmp_path, wrapped, MODEL).notes
    assert note.startswith("A's names")
    assert f"differ in {start}norm.weight" in note


def test_a_tied_weight_is_pointed_out_only_if_it_is_a_copy(tmp_path):
    tied = MODEL | {"lm_head.weight": MATRIX}
    assert compared(tmp_path, tied, MODEL, ".pt").notes == [
        "B omits a tied weight: in A, model.embed.weight equals lm_head.weight."
    ]
    assert "may be a weight tied" in compared(tmp_path, MODEL, tied, keys_only=True).notes[0]
    untied = MODEL | {"lm_head.weight": MATRIX.clamp(min=1)}
    assert compared(tmp_path, MODEL, untied).notes == []


def test_a_transposed_tensor_is_pointed_out(tmp_path):
    a = {"oblong": MATRIX, "square": MATRIX[:30], "other": MATRIX, "scaled": MATRIX[:30]}
    b = {"oblong": MATRIX.T, "square": MATRIX[:30].T, "other": -MATRIX.T, "scaled": -MATRIX[:30]}
    assert compared(tmp_path, a, b).notes == [
        "B holds the values of A transposed in oblong, square.",
        "The shape is transposed in other, and the values differ too.",
    ]
