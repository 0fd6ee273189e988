"""The one reader of users' text: it settles encoding, line ends and limits for every format."""

import codecs
import io
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ksect.jobs import limits
from ksect.jobs.errors import KsectError

# UTF-32 comes first: its little-endian mark starts with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_UNDECODED = re.compile("[\udc80-\udcff]")
_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)|\([A-Z]|[@-Z])")


def encoding_of(head: bytes) -> str:
    """The encoding of a file that starts with these bytes."""
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    even, odd = head[0:64:2], head[1:64:2]
    if len(odd) >= 2 and all(even) and not any(odd):
        return "utf-16-le"
    if len(odd) >= 2 and all(odd) and not any(even):
        return "utf-16-be"
    return "utf-8-sig"


@contextmanager
def open_bytes(path: Path) -> Iterator[io.BufferedReader]:
    """Open a user's file, or say why that cannot be done."""
    try:
        file = path.open("rb")
    except FileNotFoundError:
        raise KsectError(f"{path}: no such file") from None
    except IsADirectoryError:
        raise KsectError(f"{path}: is a folder, not a file") from None
    except OSError as error:
        raise KsectError(f"{path}: cannot be read: {error.strerror}") from None
    with file:
        yield file


def _pieces(path: Path, errors: str) -> Iterator[str]:
    with open_bytes(path) as file:
        encoding = encoding_of(file.peek(64))
        text = io.TextIOWrapper(file, encoding, errors)
        try:
            while piece := text.readline(limits.LINE_CHARACTERS + 1):
                yield piece
        except UnicodeError as error:
            raise KsectError(f"{path}: starts as {encoding} but is not: {error}") from None


def _refuse_undecoded(path: Path, text: str, first_line: int) -> None:
    if not text.isascii() and (found := _UNDECODED.search(text)):
        line = first_line + text.count("\n", 0, found.start())
        raise KsectError(
            f"{path}:{line}: byte 0x{ord(found[0]) - 0xDC00:02x} is not UTF-8; "
            "save the file as UTF-8"
        )


def read_lines(path: Path) -> Iterator[str]:
    """Stream the lines of a file that a person wrote, without their ends (LF, CRLF or CR)."""
    for number, piece in enumerate(_pieces(path, "surrogateescape"), 1):
        line = piece.removesuffix("\n")
        if len(line) > limits.LINE_CHARACTERS:
            raise KsectError(
                f"{path}:{number}: the line is longer than the limit of "
                f"{limits.LINE_CHARACTERS:,} characters"
            )
        _refuse_undecoded(path, line, number)
        yield line


def read_log_lines(path: Path) -> Iterator[str]:
    """Stream a program's output without colours. No content is an error: long lines are split."""
    for piece in _pieces(path, "replace"):
        yield without_escapes(piece.removesuffix("\n"))


def without_escapes(text: str) -> str:
    """Drop terminal colours and cursor movements."""
    return _ESCAPES.sub("", text) if "\x1b" in text else text


def read_text(path: Path, limit: int = limits.TEXT_FILE_BYTES) -> str:
    """A whole file of at most `limit` bytes, with LF line ends."""
    with open_bytes(path) as file:
        data = bytearray()
        while len(data) <= limit and (block := file.read(limits.MIB)):
            data += block
    if len(data) > limit:
        raise KsectError(f"{path}: larger than the limit of {limit // limits.MIB} MiB")
    encoding = encoding_of(bytes(data[:64]))
    try:
        text = data.decode(encoding, "surrogateescape")
    except UnicodeError as error:
        raise KsectError(f"{path}: starts as {encoding} but is not: {error}") from None
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    _refuse_undecoded(path, text, 1)
    return text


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
