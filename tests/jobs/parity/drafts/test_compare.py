import copy
import random

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from ksect.jobs.errors import KsectError
from ksect.jobs.parity.drafts.compare import compare, validate
from ksect.jobs.parity.drafts.model import DraftOptions


def capture(rounds=3):
    return [
        {
            "round": number,
            "A": [[1, 2, 3], [4, 5, 6]],
            "B": [[7, 8]],
            "experts": [[[1, 2], [3, 4]], [[5, 6], [7, 8]]],
        }
        for number in range(rounds)
    ]


def compared(folder, a, b, **options):
    torch.save(a, folder / "a.pt")
    torch.save(b, folder / "b.pt")
    return compare(folder / "a.pt", folder / "b.pt", DraftOptions(**options))


def test_figures(tmp_path):
    b = capture()
    b[1]["A"][0] = [1, 9, 9]
    b[2]["experts"] = [[[2, 1], [3, 4]], [[5, 9], [7, 8]]]
    result = compared(tmp_path, capture(), b).to_dict()
    assert result["status"] == "fail"
    assert result["A"] == {
        "blocks": 6,
        "block_equal": 0.8333,
        "first_diff_pos": [0, 1, 0],
        "blocks_different": 1,
    }
    assert result["position_equal"] == {"A": [1, 0.8333, 0.8333], "B": [1, 1]}
    assert result["routing_rows_same_expert_set"] == {"stage0": 1, "stage1": 0.8333}
    assert result["first_different_rounds"] == [1]
    assert "first in round 1: 1 of 6 in window A" in result["detail"]
    assert compared(tmp_path, capture(), b, min_agreement=5 / 6).status == "pass"


def test_one_block_in_20_001_fails_though_the_share_rounds_to_1(tmp_path):
    a = [{"round": 0, "A": torch.zeros(20_001, 2, dtype=torch.long), "B": [], "experts": []}]
    b = copy.deepcopy(a)
    b[0]["A"][-1, 1] = 1
    result = compared(tmp_path, a, b)
    assert (result.status, result.A.block_equal, result.B.block_equal) == ("fail", 1.0, None)


def test_tensors_stand_for_lists_and_rounds_come_in_any_order(tmp_path):
    b = [{key: torch.tensor(value) for key, value in record.items()} for record in capture()]
    b[0]["A"] = [torch.tensor([1, 2, 3]), (4, torch.tensor(5), 6)]
    assert compared(tmp_path, capture(), b[::-1]).status == "pass"


def test_a_shorter_block_differs_where_it_ends(tmp_path):
    b = capture()
    b[0]["A"][0] = [1, 2]
    result = compared(tmp_path, capture(), b)
    assert (result.status, result.A.first_diff_pos) == ("fail", [0, 0, 1])
    assert "differ in length" in result.notes[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"round": 7}, "different rounds .* round 1 has 1 record"),
        ({"A": [[1, 2, 3]]}, "round 1 has 2 blocks of window A in .*a.pt but 1 in"),
        ({"experts": [[[1, 2], [3, 4]]]}, "2 stages"),
        ({"experts": [[[1, 2]], [[5, 6], [7, 8]]]}, "2 rows of stage 0"),
        ({"B": [[7, 8.5]]}, r"b.pt: record 1 \(round 1\): B\[0\]\[1\] is 8.5"),
        ({"B": [7, 8]}, r"B\[0\] is 7, not a list"),
        ({"round": "one"}, "'round' is 'one'"),
    ],
)
def test_bad_input(tmp_path, change, message):
    b = capture()
    b[1] |= change
    with pytest.raises(KsectError, match=message):
        compared(tmp_path, capture(), b)


@pytest.mark.parametrize(
    ("content", "message"),
    [([], "no drafted token"), ({"w": 1}, "holds a dict"), ([{"round": 0}], "record 0 has no 'A'")],
)
def test_unusable_files(tmp_path, content, message):
    torch.save(content, tmp_path / "a.pt")
    with pytest.raises(KsectError, match=message):
        validate(tmp_path / "a.pt", DraftOptions())


def test_random_captures_agree_with_tensor_arithmetic(tmp_path):
    rng = random.Random(0)
    for seed in range(20):
        shape = [rng.randint(1, 6) for _ in range(3)]
        a, b = torch.rand(2, *shape, generator=torch.manual_seed(seed)).lt(0.2).long()
        records = (
            [{"round": i, "A": x.tolist(), "B": x, "experts": [x]} for i, x in enumerate(arm)]
            for arm in (a, b)
        )
        result = compared(tmp_path, *records)
        unequal = (a != b).flatten(0, 1)
        first = unequal[unequal.any(1)].long().argmax(1)
        assert result.A == result.B
        assert result.A.first_diff_pos == first.bincount(minlength=shape[2]).tolist()
        same_experts = (a.sum(2) == b.sum(2)).double().mean().item()
        assert result.routing_rows_same_expert_set == {"stage0": round(same_experts, 4)}


def is_nested_ids(value, depth):
    if depth == 0:
        return type(value) is int
    return isinstance(value, list) and all(is_nested_ids(item, depth - 1) for item in value)


@settings(derandomize=True, database=None, deadline=None)
@example("A", [[1], []])
@example("experts", [[[1]]])
@given(
    st.sampled_from(["round", "A", "B", "experts"]),
    st.recursive(st.none() | st.integers() | st.floats() | st.text("a"), st.lists, max_leaves=6),
)
def test_a_valid_record_equals_itself_and_any_other_is_refused(tmp_path_factory, key, value):
    records = [capture()[0] | {key: value}]
    folder = tmp_path_factory.getbasetemp()
    depth = {"round": 0, "A": 2, "B": 2, "experts": 3}[key]
    if is_nested_ids(value, depth) or (key, value) == ("experts", None):
        assert compared(folder, records, records).status == "pass"
    else:
        with pytest.raises(KsectError, match=rf"a\.pt: record 0.*{key}"):
            compared(folder, records, records)
