"""What a bundle holds, and the stream in which it travels.

The stream is the length of the index, the index as JSON, then each file's bytes in its order.
"""

import hashlib
import json
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

LENGTH_BYTES = 8


class Entry(NamedTuple):
    path: str  # relative, with "/"; a folder comes before what it holds
    kind: Literal["file", "folder", "link"]
    mode: int = 0o755
    content: str = ""  # a file's digest, or a link's target
    size: int = 0
    mtime_ns: int = 0


def encode_index(entries: Sequence[Entry]) -> bytes:
    return json.dumps(entries, separators=(",", ":")).encode()


def decode_index(index: bytes) -> list[Entry]:
    return [Entry(*fields) for fields in json.loads(index)]


def short_digest(content: str | bytes) -> str:
    """Enough of a hash to tell that something changed."""
    data = content.encode(errors="surrogatepass") if isinstance(content, str) else content
    return hashlib.sha256(data).hexdigest()[:16]


def digest_of(entries: Iterable[Entry]) -> str:
    digest = hashlib.sha256()
    for entry in entries:
        fields = f"{entry.path}\0{entry.kind}\0{entry.mode}\0{entry.content}\0"
        digest.update(fields.encode(errors="surrogatepass"))
    return digest.hexdigest()[:32]
