import re

import pytest

from ksect.jobs.errors import KsectError
from ksect.orchestrator.config.yaml_text import parse_yaml, typed


def test_scalars_keep_their_spelling_and_their_line():
    found = parse_yaml("a: 1.10\nb:\n  - '2'\n  - !!str 3\n  - 4\nc:\ton\n", "x")
    assert typed(found) == {"a": "1.10", "b": ["2", "3", 4], "c": "on"}
    assert [item.place for item in found["b"]] == ["x:3", "x:4", "x:5"]
    assert [key.place for key in found] == ["x:1", "x:2", "x:6"]


def test_an_alias_stands_for_the_latest_anchor_of_its_name():
    assert parse_yaml("[&a 1, *a, &a [2], *a]", "x") == ["1", "1", ["2"], ["2"]]


def test_own_keys_win_over_merged_ones_and_earlier_over_later():
    found = parse_yaml("{a: 0, <<: [{a: 1, b: 1}, {b: 2, c: 2}]}", "x")
    assert typed(found) == {"a": 0, "b": 1, "c": 2}


def test_empty_documents_do_not_count():
    assert parse_yaml("---\n---\na: b\n---\n", "x") == {"a": "b"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: 2\na: 3", "x:3: duplicate key 'a', repeated from x:1"),
        ("a: 1\n<<: 2", "x:2: << merges only mappings"),
        ("a: 1\nb: {{c}}", "x:2: a key is a list or a mapping"),
        ("a: 1\nb: !!int 2", "x:2: the tag tag:yaml.org,2002:int is not supported"),
        ("a: 1\n---\nb: 2", "x:2: a second YAML document starts here"),
        ("a: 1\nb: *c", "x:2: *c names no finished anchor"),
        ("a: &a\n  b: *a", "x:2: *a names no finished anchor"),
        # These two never end, so a limit that waited for the end would give another message.
        ("- " * 10**6 + "[", "x:1: nested deeper than the limit of 64"),
        ("[" + "1, " * 10**6, "x:1: with its aliases expanded, the YAML is past the limit"),
        (f"a: &a {'[' * 63}{']' * 63}\nb: [*a]", "x:2: nested deeper than the limit of 64"),
        (f"a: &a [{'1, ' * 999}]\nb: [{'*a, ' * 200}]", "x:2: with its aliases expanded"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals_name_the_line(text, message):
    with pytest.raises(KsectError, match=re.escape(message)):
        parse_yaml(text, "x")
