import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ksect.jobs import limits
from ksect.jobs.errors import KsectError
from ksect.jobs.text import parse_json, read_lines, read_log_lines, read_text

LINES = st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\n\ufeff")))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    LINES,
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_every_encoding_and_line_end_reads_the_same(tmp_path_factory, lines, encoding, end):
    path = tmp_path_factory.getbasetemp() / "any.txt"
    path.write_bytes("".join(line + end for line in lines).encode(encoding))
    assert list(read_lines(path)) == lines
    assert read_text(path) == "".join(line + "\n" for line in lines)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_needs_no_mark(tmp_path, encoding):
    (tmp_path / "a").write_bytes("one\ntwo\n".encode(encoding))
    assert list(read_lines(tmp_path / "a")) == ["one", "two"]


@pytest.mark.parametrize("read", [read_text, lambda path: list(read_lines(path))])
def test_a_byte_that_is_not_utf8_is_named_with_its_line(tmp_path, read):
    (tmp_path / "a").write_bytes(b"fine\ncaf\xe9\n")
    with pytest.raises(KsectError, match="a:2: byte 0xe9 is not UTF-8"):
        read(tmp_path / "a")


def test_a_log_may_hold_anything(tmp_path):
    (tmp_path / "a").write_bytes(b"\x1b[1;31mloss\x1b[0m 1\r\xff\n")
    assert list(read_log_lines(tmp_path / "a")) == ["loss 1", "\ufffd"]


def test_limits_are_named(tmp_path):
    (tmp_path / "a").write_bytes(b"x" * (limits.LINE_CHARACTERS + 1))
    with pytest.raises(KsectError, match="a:1: the line is longer than the limit"):
        list(read_lines(tmp_path / "a"))
    with pytest.raises(KsectError, match="larger than the limit of 1 MiB"):
        read_text(tmp_path / "a", limits.MIB)


@pytest.mark.parametrize(
    ("text", "cause"),
    [('{"a": 1, "a": 2}', "duplicate key 'a'"), ("{\n,", "line 2"), ("[" * 10**5, "too deeply")],
    ids=["duplicate", "syntax", "depth"],
)
def test_bad_json(text, cause):
    with pytest.raises(KsectError, match=f"here: .*{cause}"):
        parse_json(text, "here")
