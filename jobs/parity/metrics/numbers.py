"""Numbers as programs and spreadsheets write them."""

import re
from typing import Any

NUMBER = (
    r"[-+\N{MINUS SIGN}]?(?:(?:\d+(?:,\d+)*(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
    r"|(?i:nan|inf(?:inity)?))"
)
# What a program prints where it has no number.
NO_VALUE = r"(?i:none|null|nil|undefined|n/?a|--?)(?![\w.])"

_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d*)?")
_GROUPED_BY_POINTS = re.compile(r"[-+]?[1-9]\d{0,2}(?:\.\d{3})+,\d*")
_SPACERS = re.compile(r"(?<=\d)[ '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}](?=\d{3}(?!\d))")


def to_number(text: str, decimal_comma: bool = False) -> float | None:
    """None if it is no number. `1,234` is a whole number unless `decimal_comma` is set."""
    try:
        return float(text)
    except ValueError:
        pass
    text = _SPACERS.sub("", text.strip().replace("\N{MINUS SIGN}", "-"))
    if _GROUPED_BY_POINTS.fullmatch(text):
        text = text.replace(".", "").replace(",", ".")
    elif _GROUPED.fullmatch(text) and not (decimal_comma and re.fullmatch(r"[^,.]*,\d*", text)):
        text = text.replace(",", "")
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return None


def json_number(value: Any) -> float | None:
    """A JSON value as a number. Strict JSON has no NaN, so strings count too."""
    if type(value) is float:
        return value
    if type(value) in (int, str):
        try:
            return float(value)
        except (ValueError, OverflowError):
            pass
    return None


def to_step(number: float | None) -> int | None:
    return int(number) if number is not None and number.is_integer() and number >= 0 else None
