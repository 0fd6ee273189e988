import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ksect.jobs import subsets


@settings(derandomize=True, deadline=None)
@given(st.binary(max_size=100))
def test_every_form_of_a_subset_gives_it_back(bits):
    subset = int.from_bytes(bits, "little")
    assert subsets.subset_of(subsets.positions(subset)) == subset
    assert subsets.decode(subsets.encode(subset), 800) == subset
    assert subsets.decode(subsets.format_ranges(subset), 800) == subset


def test_people_count_from_one():
    assert subsets.format_ranges(0b10111) == "1-3,5"


@pytest.mark.parametrize("text", ["0", "9", "3-2", "1-", "a", "zAAAA", "z!"])
def test_what_is_not_a_subset_is_refused(text):
    with pytest.raises(ValueError):
        subsets.decode(text, 8)
