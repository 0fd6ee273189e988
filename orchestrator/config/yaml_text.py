"""YAML read as text that knows its place.

Every scalar stays as it was typed, and the type of its key gives it meaning. That is how `1e-5`
is a number under `rtol`, while `0012345` as a commit and `on` or `1.10` in `env` stay as they are.
"""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from ksect.jobs import limits
from ksect.jobs.errors import KsectError

_NULLS = {"", "~", "null", "Null", "NULL"}
_BOOLEANS = {"true": True, "false": False}
_INTEGER = re.compile(r"-?(0|[1-9]\d{0,17})")
_DECIMAL = re.compile(r"-?(0|[1-9]\d*)(\.0|\.\d*[1-9])?([eE][-+]?\d{1,2})?")
# What comes along when YAML is pasted, and the parser's message does not name.
_PITFALLS = {
    "\t": "indent with spaces, not tabs",
    "\N{NO-BREAK SPACE}": "this line or the one above holds a no-break space; type a plain one",
    "```": "take the Markdown fence away",
}


class Text(str):
    """A scalar or a key, with where it was written and whether it stood without quotes."""

    place: str
    plain: bool

    @classmethod
    def at(cls, place: str, value: str, plain: bool = False) -> "Text":
        text = cls(value)
        text.place, text.plain = place, plain
        return text


def is_null(value: Any) -> bool:
    return value is None or (isinstance(value, Text) and value.plain and value in _NULLS)


def typed(value: Any) -> Any:
    """The value as JSON shows it: a number or a boolean where that loses nothing."""
    if isinstance(value, dict):
        return {str(key): typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [typed(item) for item in value]
    if is_null(value):
        return None
    if not isinstance(value, Text):
        return value if isinstance(value, bool | int | float) else str(value)
    if value.plain and value in _BOOLEANS:
        return _BOOLEANS[value]
    if value.plain and _INTEGER.fullmatch(value):
        return int(value)
    if value.plain and len(value) < 32 and _DECIMAL.fullmatch(value) and not value.isdigit():
        return float(value)
    return str(value)


def parse_yaml(text: str, name: str, numbered: bool = True) -> Any:
    """One document as dicts, lists and `Text`. `name`, and the line if `numbered`, is the place."""
    builder = _Builder(text, name, numbered)
    try:
        return builder.document()
    except yaml.MarkedYAMLError as error:
        cause = ", ".join(filter(None, [error.context, error.problem]))
        mark = error.problem_mark
        near = "".join(text.split("\n")[max(mark.line - 1, 0) : mark.line + 1]) if mark else ""
        cause += "".join(f" ({advice})" for sign, advice in _PITFALLS.items() if sign in near)
        raise KsectError(f"{builder.place(mark)}: not valid YAML: {cause}") from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise KsectError(f"{name}: not valid YAML: {str(error).splitlines()[0]}") from None


class _Builder:
    """Builds from the parser's events, so that a limit stops it before the rest is read."""

    def __init__(self, text: str, name: str, numbered: bool) -> None:
        loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
        self._events: Iterator[Any] = yaml.parse(text, loader)
        self._name, self._numbered = name, numbered
        self._anchors: dict[str, tuple[Any, int, int]] = {}  # the value, its size and its height
        self._values = 0
        self._deepest = 0

    def place(self, mark: Any) -> str:
        return f"{self._name}:{mark.line + 1}" if mark and self._numbered else self._name

    def document(self) -> Any:
        found = None
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                value = self._value(next(self._events), 1)
                if found is not None and not is_null(value):
                    raise KsectError(
                        f"{self.place(event.start_mark)}: a second YAML document starts here; "
                        "a file holds one"
                    )
                found = found if is_null(value) else value
        return found

    def _value(self, event: Any, depth: int) -> Any:
        place = self.place(event.start_mark)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise KsectError(f"{place}: *{event.anchor} names no finished anchor above it")
            value, size, height = self._anchors[event.anchor]
            self._count(place, size, depth + height)
            return value
        if event.tag not in (None, "!", "tag:yaml.org,2002:str"):
            raise KsectError(f"{place}: the tag {event.tag} is not supported; quote the value")
        before, deepest_outside, self._deepest = self._values, self._deepest, depth
        self._count(place, 1, depth)
        if isinstance(event, yaml.ScalarEvent):
            value = Text.at(place, event.value, plain=not event.style and not event.tag)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = list(self._children(depth))
        else:
            value = self._mapping(place, depth)
        if event.anchor:
            self._anchors[event.anchor] = value, self._values - before, self._deepest - depth
        self._deepest = max(self._deepest, deepest_outside)
        return value

    def _children(self, depth: int) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield self._value(event, depth + 1)

    def _mapping(self, place: str, depth: int) -> dict[Text, Any]:
        own: dict[Text, Any] = {}
        merged: dict[Text, Any] = {}
        children = self._children(depth)
        for key, value in zip(children, children, strict=True):
            if not isinstance(key, Text):
                raise KsectError(f"{place}: a key is a list or a mapping; quote a value with {{ }}")
            if key in own:
                first = next(other for other in own if other == key)
                raise KsectError(f"{key.place}: duplicate key {key!r}, repeated from {first.place}")
            if key == "<<" and key.plain:
                for base in value if isinstance(value, list) else [value]:
                    if not isinstance(base, dict):
                        raise KsectError(f"{key.place}: << merges only mappings")
                    merged = base | merged
            else:
                own[key] = value
        return merged | own

    def _count(self, place: str, values: int, depth: int) -> None:
        self._values += values
        self._deepest = max(self._deepest, depth)
        if depth > limits.NESTING_DEPTH:
            raise KsectError(f"{place}: nested deeper than the limit of {limits.NESTING_DEPTH}")
        if self._values > limits.YAML_VALUES:
            raise KsectError(
                f"{place}: with its aliases expanded, the YAML is past the limit of "
                f"{limits.YAML_VALUES:,} values"
            )
