"""`compare tokenizers` as a key of `expect` and as a job."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field, ValidationInfo

from ksect.jobs.model import resolve_path
from ksect.jobs.parity.check import Check, Expected, PlotFile, resolve_reference
from ksect.jobs.parity.tokenizers.model import TokenizerOptions, TokenizersResult, is_hub_name
from ksect.jobs.values import Output, Word


def _folder_or_hub_name(value: str, info: ValidationInfo) -> str:
    path = resolve_path(value, info)
    return value if is_hub_name(value, path) else str(path)


def _reference(value: str, info: ValidationInfo) -> str:
    on_the_hub = is_hub_name(value, resolve_path(value, info))
    return value if on_the_hub else resolve_reference(value, info)


class ExpectedTokenizer(Expected, TokenizerOptions):
    description = "A tokenizer gives the same ids as the reference."

    path: Output
    """The tokenizer folder that the test writes, from `test.cwd`."""
    reference: Annotated[Word, Field(min_length=1), AfterValidator(_reference)]
    """A folder, a hub name, or `baseline`: what the test gives with no patch applied."""

    @classmethod
    def is_path(cls, key: str, value: Any, base: Path) -> bool:
        is_path = super().is_path(key, value, base)
        return is_path and not (key == "reference" and is_hub_name(value, base / value))

    def check_option_files(self) -> None:
        from ksect.jobs.parity.tokenizers.records import read_texts

        for _ in read_texts(self):  # a bad record raises
            pass


class TokenizersCheck(Check, TokenizerOptions):
    result, expected = TokenizersResult, ExpectedTokenizer

    a: Annotated[str, AfterValidator(_folder_or_hub_name)]
    """The reference: a hub name or a folder."""
    b: Annotated[str, AfterValidator(_folder_or_hub_name)]
    """What is compared with it."""
    plot: PlotFile | None = None
    """Draw the histograms into this PNG file."""

    @classmethod
    def is_path(cls, key: str, value: Any, base: Path) -> bool:
        if key in ("a", "b"):
            return not is_hub_name(value, base / value)
        return super().is_path(key, value, base)

    def inputs(self) -> list[Path | str]:
        return [Path(name) if Path(name).is_absolute() else name for name in (self.a, self.b)]

    def reads(self) -> list[Path | str]:
        return [*self.inputs(), self.data]
