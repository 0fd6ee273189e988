import io
import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ksect.jobs import limits
from ksect.jobs.errors import KsectError
from ksect.jobs.logs import GrowingLog, read_log_lines
from ksect.jobs.text import parse_json, read_bytes, read_lines, read_text

ENCODINGS = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]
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


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_either_byte_order_is_read_with_or_without_a_mark(tmp_path, encoding, mark):
    path = tmp_path / "a"
    path.write_bytes(f"{mark}one\r\ncafé\n".encode(encoding))
    assert list(read_lines(path)) == list(read_log_lines(path)) == ["one", "café"]
    assert read_text(path) == "one\ncafé\n"
    assert read_bytes(path) == "one\r\ncafé\n".encode()


@pytest.mark.parametrize("read", [read_text, lambda path: list(read_lines(path))])
@pytest.mark.parametrize(("end", "line"), [(b"\n", 2), (b"\r", 2), (b"\n", 5000), (b"\r\n", 5000)])
def test_a_byte_that_is_not_utf8_is_named_with_its_line(tmp_path, read, end, line):
    (tmp_path / "a").write_bytes((b"fine" + end) * (line - 1) + b"caf\xe9" + end)
    with pytest.raises(KsectError, match=f"a:{line}: byte 0xe9 is not UTF-8; save the file as"):
        read(tmp_path / "a")


@pytest.mark.parametrize("read", [read_text, read_bytes, lambda path: list(read_lines(path))])
def test_damaged_utf16_is_named_with_its_line(tmp_path, read):
    (tmp_path / "a").write_bytes("one\ntwo".encode("utf-16") + b"!")
    with pytest.raises(KsectError, match=r"a:2: byte 0x21 is not UTF-16.*; save the file as"):
        read(tmp_path / "a")


def test_bytes_in_another_encoding_stay(tmp_path):
    (tmp_path / "a").write_bytes(b"\xef\xbb\xbfcaf\xe9\r\n")
    assert read_bytes(tmp_path / "a") == b"caf\xe9\r\n"


@pytest.mark.parametrize("read", [read_text, lambda path: "".join(read_lines(path))])
def test_a_pipe_is_read(read):
    out, into = os.pipe()
    with open(out, "rb"):
        with open(into, "wb") as pipe:
            pipe.write("café".encode("utf-16"))
        assert read(Path(f"/dev/fd/{out}")) == "café"


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_log_that_grows_by_single_bytes_gives_whole_lines(tmp_path, encoding, mark):
    lines = ["a first line that is long enough to tell", "loss \u22122.5 🙂", "10%", "done"]
    text = "{}\n\x1b[1m{}\r\n{}\r{}\nunfinished".format(*lines)
    log, seen = GrowingLog(tmp_path / "a"), []
    with (tmp_path / "a").open("wb", buffering=0) as file:
        for byte in (mark + text).encode(encoding):
            file.write(bytes([byte]))
            assert not log.was_rewritten()
            seen += filter(None, log.new_lines())
    assert seen == lines
    (tmp_path / "a").write_bytes(b"another run\n" * 100)
    assert log.was_rewritten()


def test_a_log_that_is_rewritten_while_it_is_read_gives_no_part_of_a_line(tmp_path, monkeypatch):
    path, whole = tmp_path / "a", "step 1 loss 2.5\n" * 10_000 + "step 2 loss 2.25\n"
    path.write_text(whole)

    class CutAfterOneReading(io.TextIOWrapper):
        def seek(self, position):
            if self.buffer.tell() == len(whole):
                os.truncate(path, len(whole) - 2)
            return super().seek(position)

    log = GrowingLog(path)
    with monkeypatch.context() as patch:
        patch.setattr(io, "TextIOWrapper", CutAfterOneReading)
        assert list(log.new_lines()) == []
    path.write_text(whole)
    assert list(log.new_lines()) == whole.splitlines()


def test_a_bad_byte_is_placed_whatever_ends_the_lines(tmp_path):
    (tmp_path / "a").write_bytes(b"a\rb\nc\r\nd\r\xff")
    with pytest.raises(KsectError, match="a:5: byte 0xff"):
        read_text(tmp_path / "a")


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
