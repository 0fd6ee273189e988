"""Load a tokenizer through AutoTokenizer, and encode many texts as `encode(text)` would."""

import os
import re
import sys
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any
from uuid import uuid4

from ksect.jobs.errors import KsectError
from ksect.jobs.parity.text_file import refuse_unless_text
from ksect.jobs.parity.tokenizers.model import HUB_NAME
from ksect.jobs.text import read_json

_FILES = re.compile(r"(tokenizer\w*|vocab|merges|special_tokens_map|added_tokens)\.\w+|.*\.model")
# The way from `encode` to the Rust tokenizer, in transformers 4 and 5.
_ENCODE_STEPS = ("encode", "encode_plus", "_encode_plus", "_batch_encode_plus")


@dataclass(frozen=True)
class Source:
    """Says which tokenizer to load, in this process or another."""

    name: str
    trust_remote_code: bool
    # A worker keeps what it loaded for the next batch. It must not for the next comparison: a
    # later trial writes other files at the same path.
    comparison: str = field(default_factory=lambda: uuid4().hex)


def locate(name: str | Path, trust_remote_code: bool) -> Source:
    """Refuse what can be refused before the slow import of transformers."""
    folder = Path(name)
    if isinstance(name, str) and HUB_NAME.fullmatch(name) and not folder.exists():
        return Source(name, trust_remote_code)
    if not folder.exists():
        raise KsectError(f"{name}: no such folder")
    if not folder.is_dir():
        raise KsectError(f"{name}: is a file; give the folder that holds the tokenizer")
    if not any(folder.iterdir()):
        raise KsectError(f"{name}: the folder is empty")
    for path in _files_in(folder):
        refuse_unless_text(path)
    return Source(str(folder.absolute()), trust_remote_code)


def _files_in(folder: Path) -> list[Path]:
    return sorted(
        path for path in folder.glob("*") if _FILES.fullmatch(path.name) and path.is_file()
    )


def block_torch_import() -> None:
    """Spare transformers the import of torch, in a process that will never need torch.

    This cannot be undone, so it is for a command that ends with its comparison, starts no Ray and
    runs no tokenizer's own code.
    """
    if "torch" not in sys.modules:
        sys.modules["torch"] = None  # type: ignore[assignment]
        os.environ["TRANSFORMERS_NO_ADVISORY_WARNINGS"] = "1"  # or it says that torch is missing


@lru_cache(maxsize=4)
def load(source: Source) -> Any:
    from transformers import AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(
            source.name, trust_remote_code=source.trust_remote_code
        )
    except Exception as error:  # each backend has its own errors, and Rust's are plain Exceptions
        raise _explain(source, error) from None
    # Given only a model's config, transformers makes up a tokenizer for which all text is unknown.
    if len(tokenizer) <= len(tokenizer.get_added_vocab()):
        raise KsectError(f"{source.name}: has no vocabulary: the tokenizer's files are missing")
    return tokenizer


def _explain(source: Source, error: Exception) -> KsectError:
    if "trust_remote_code" in str(error):
        return KsectError(
            f"{source.name}: the tokenizer has its own code, which runs only with "
            "--trust-remote-code (trust_remote_code: true in a config)"
        )
    reason = " ".join(str(error).split())[:300] or type(error).__name__
    if not Path(source.name).is_absolute():
        return KsectError(f"{source.name}: is no folder, and cannot be had from the hub: {reason}")
    files = _files_in(Path(source.name))
    if not files:
        return KsectError(f"{source.name}: holds no tokenizer files, such as tokenizer.json")
    for path in files:
        if path.suffix == ".json":
            read_json(path)  # its error says where the file is damaged
    return KsectError(f"{source.name}: the tokenizer cannot be loaded: {reason}")


def encode_all(source: Source, texts: list[str]) -> list[list[int]]:
    tokenizer = load(source)
    try:
        # This call also clears any truncation or padding that was saved in the Rust tokenizer.
        first = tokenizer.encode(texts[0], verbose=False)
        if _only_calls_rust(tokenizer):
            # On all cores, and without the offsets and masks that `encode` builds and drops.
            ids = [one.ids for one in tokenizer.backend_tokenizer.encode_batch_fast(texts)]
            if ids[0] == first:
                return ids
        return [first, *(tokenizer.encode(text, verbose=False) for text in texts[1:])]
    except Exception as error:
        raise KsectError(f"{source.name}: the tokenizer fails to encode: {error}") from None


def _only_calls_rust(tokenizer: Any) -> bool:
    from transformers import PreTrainedTokenizerFast

    return isinstance(tokenizer, PreTrainedTokenizerFast) and all(
        getattr(type(tokenizer), step, None) is getattr(PreTrainedTokenizerFast, step, None)
        for step in _ENCODE_STEPS
    )
