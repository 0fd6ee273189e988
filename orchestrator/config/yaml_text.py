"""YAML read as text that knows its place.

Every scalar stays as it was typed, and the type of its key gives it meaning. That is how `1e-5`
is a number under `rtol`, while `0012345` as a commit and `on` or `1.10` in `env` stay as they are.
"""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import yaml
from yaml.composer import Composer

from ksect.jobs import limits
from ksect.jobs.errors import KsectError

_PARSER: Any = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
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

    def place(mark: Any) -> str:
        return f"{name}:{mark.line + 1}" if mark and numbered else name

    found = None
    loader: Any = partial(_Loader, place)
    try:
        for node in yaml.compose_all(text, loader):
            if is_null(node.value):
                continue
            if found is not None:
                start = place(node.start_mark)
                raise KsectError(f"{start}: a second YAML document starts here; a file holds one")
            found = node.value
    except yaml.MarkedYAMLError as error:
        cause = ", ".join(filter(None, [error.context, error.problem]))
        mark = error.problem_mark
        near = "".join(text.split("\n")[max(mark.line - 1, 0) : mark.line + 1]) if mark else ""
        cause += "".join(f" ({advice})" for sign, advice in _PITFALLS.items() if sign in near)
        raise KsectError(f"{place(mark)}: not valid YAML: {cause}") from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise KsectError(f"{name}: not valid YAML: {str(error).splitlines()[0]}") from None
    return found


class _Loader(_PARSER, Composer):  # type: ignore[misc]
    """PyYAML's Python composer over its fast parser, leaving our values in `node.value`.

    The C composer cannot be checked at each node: it reads all input, and deep nesting crashes it.
    """

    check_node = Composer.check_node

    def __init__(self, place: Callable[[Any], str], text: str) -> None:
        _PARSER.__init__(self, text)
        self.anchors = {}
        self._place = place
        self._values = self._depth = 0

    def get_node(self) -> Any:
        start = self.peek_event().start_mark  # of the `---`
        node: Any = self.compose_document()
        node.start_mark = start
        return node

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()
        place = self._place(event.start_mark)
        anchored = self.anchors.get(event.anchor)
        if isinstance(event, yaml.AliasEvent):
            if not (anchored and anchored.end_mark):
                raise KsectError(f"{place}: *{event.anchor} names no finished anchor above it")
            self._count(place, self._depth + 1, anchored.value)
            return super().compose_node(parent, index)
        if event.tag not in (None, "!", "tag:yaml.org,2002:str"):
            raise KsectError(f"{place}: the tag {event.tag} is not supported; quote the value")
        self.anchors.pop(event.anchor, None)  # YAML lets a name be used again; PyYAML does not
        self._depth += 1
        self._count(place, self._depth)
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        if isinstance(node, yaml.ScalarNode):
            node.value = Text.at(place, event.value, plain=not event.style and not event.tag)
        elif isinstance(node, yaml.SequenceNode):
            node.value = [item.value for item in node.value]
        else:
            node.value = _mapping(place, [(key.value, item.value) for key, item in node.value])
        return node

    def _count(self, place: str, depth: int, aliased: Any = None) -> None:
        """Count one value, and all that an alias to a list or a mapping stands for."""
        self._values += 1
        if depth > limits.NESTING_DEPTH:
            raise KsectError(f"{place}: nested deeper than the limit of {limits.NESTING_DEPTH}")
        if self._values > limits.YAML_VALUES:
            raise KsectError(
                f"{place}: with its aliases expanded, the YAML is past the limit of "
                f"{limits.YAML_VALUES:,} values"
            )
        if isinstance(aliased, list | dict):
            for item in [*aliased, *aliased.values()] if isinstance(aliased, dict) else aliased:
                self._count(place, depth + 1, item)


def _mapping(place: str, pairs: list[tuple[Any, Any]]) -> dict[Text, Any]:
    own: dict[Text, Any] = {}
    merged: dict[Text, Any] = {}
    for key, value in pairs:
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
