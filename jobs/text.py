"""The one reader of users' text: it settles encoding, line ends and limits for every format."""

import codecs
import io
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from ksect.jobs import limits
from ksect.jobs.errors import KsectError
from ksect.jobs.files import reading

_LATIN_TEXT = re.compile("[\x01-\xff]{2,}\ufffd?")  # the last character may be cut short
_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)|\([A-Z]|[@-Z])")


def as_text(file: io.BufferedReader, errors: str, newline: str | None = None) -> TextIO:
    """The one place where bytes become text: UTF-8, UTF-16 or UTF-32, as the file's start shows."""
    head = file.peek(64)[:64]
    encoding = json.detect_encoding(head)
    # Without a byte-order mark, one zero byte is enough for it to say UTF-16 or UTF-32. But UTF-8
    # output may start with zeros too, and if it were misread, no pattern would match its errors.
    is_guess = encoding.endswith(("-le", "-be"))
    if is_guess and not _LATIN_TEXT.fullmatch(head.decode(encoding, "replace")):
        encoding = "utf-8"
    return io.TextIOWrapper(file, encoding, errors, newline)


def open_bytes(path: Path) -> io.BufferedReader:
    """Open a user's file, or say why that cannot be done."""
    if os.path.isdir(path):
        raise KsectError(f"{path}: is a folder, not a file")
    with reading(path):
        return path.open("rb")


def read_lines(path: Path) -> Iterator[str]:
    """Stream the lines of a file that a person wrote, without their ends (LF, CRLF or CR)."""
    number = 1
    with as_text(open_bytes(path), "strict") as text:
        try:
            while line := text.readline(limits.LINE_CHARACTERS + 1):
                if len(line := line.removesuffix("\n")) > limits.LINE_CHARACTERS:
                    raise KsectError(
                        f"{path}:{number}: the line is longer than the limit of "
                        f"{limits.LINE_CHARACTERS:,} characters"
                    )
                yield line
                number += 1
        except UnicodeDecodeError as error:
            raise _not_text(path, error, number) from None


def read_text(path: Path, limit: int = limits.TEXT_FILE_BYTES) -> str:
    """A whole file of at most `limit` bytes, with LF line ends."""
    try:
        return as_text(_in_memory(path, limit), "strict").read()
    except UnicodeDecodeError as error:
        raise _not_text(path, error) from None


def read_bytes(path: Path) -> bytes:
    """A whole file without a byte-order mark. UTF-16 and UTF-32 become UTF-8; other bytes stay."""
    text = as_text(_in_memory(path, limits.TEXT_FILE_BYTES), "strict", newline="")
    try:
        data = text.buffer.read() if is_utf8(text) else text.read().encode()
    except UnicodeDecodeError as error:
        raise _not_text(path, error) from None
    return data.removeprefix(codecs.BOM_UTF8)


def is_utf8(text: TextIO) -> bool:
    return text.encoding.startswith("utf-8")


def _in_memory(path: Path, limit: int) -> io.BufferedReader:
    """Read in blocks, since a pipe has no size to check and may have no end."""
    data = io.BytesIO()
    with open_bytes(path) as file:
        while block := file.read(limits.MIB):
            if data.tell() + len(block) > limit:
                raise KsectError(f"{path}: larger than the limit of {limit // limits.MIB} MiB")
            data.write(block)
    data.seek(0)
    return io.BufferedReader(data)


def _not_text(path: Path, error: UnicodeDecodeError, line: int = 1) -> KsectError:
    """`line` is where the bytes that the error holds begin."""
    before = error.object[: error.start].decode(error.encoding)
    line += len(re.findall("\r\n?|\n", before))
    return KsectError(
        f"{path}:{line}: byte 0x{error.object[error.start]:02x} is not {error.encoding.upper()}; "
        "save the file as UTF-8"
    )


def without_escapes(text: str) -> str:
    """Drop terminal colours and cursor movements."""
    return _ESCAPES.sub("", text) if "\x1b" in text else text


def parse_json(text: str, place: str) -> Any:
    """Parse JSON in which a repeated key is an error. `place` starts every message."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        mapping = dict(pairs)
        if len(mapping) < len(pairs):
            seen: set[str] = set()
            for key, _ in pairs:
                if key in seen:
                    raise KsectError(f"{place}: duplicate key {key!r}")
                seen.add(key)
        return mapping

    try:
        return json.loads(text, object_pairs_hook=unique)
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " if "\n" in text else ""
        raise KsectError(
            f"{place}: not valid JSON at {line}column {error.colno}: {error.msg}"
        ) from None
    except RecursionError:
        raise KsectError(f"{place}: the JSON is nested too deeply") from None
    except ValueError as error:
        raise KsectError(f"{place}: not valid JSON: {error}") from None


def read_json(path: Path) -> Any:
    return parse_json(read_text(path), str(path))
