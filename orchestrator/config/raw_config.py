"""A config before it is typed: read, overridden by dotted keys, and checked."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from ksect.jobs import limits
from ksect.jobs.errors import KsectError
from ksect.jobs.text import read_text
from ksect.jobs.wording import shortened
from ksect.orchestrator.config.yaml_text import Text, is_null, parse_yaml

Model = TypeVar("Model", bound=BaseModel)


@dataclass(frozen=True)
class RawConfig:
    data: Mapping[str, Any]
    name: str  # in messages, for what has no place of its own
    base: Path  # relative paths start here

    @classmethod
    def read(cls, path: Path) -> "RawConfig":
        data = parse_yaml(read_text(path, limits.YAML_BYTES), str(path))
        if not isinstance(data, dict):
            found = "is empty" if data is None else "does not hold `key: value` lines"
            raise KsectError(
                f"{path}: the file {found}; `ksect init` writes a config to start from"
            )
        return cls(data, str(path), path.absolute().parent)

    def set(self, dotted_key: str, value: Any) -> "RawConfig":
        place = getattr(dotted_key, "place", self.name)
        keys = [Text.at(place, key) for key in dotted_key.split(".")]
        if not all(keys) or len(keys) > limits.NESTING_DEPTH:
            raise KsectError(f"{place}: {dotted_key!r} is not a dotted key, such as test.timeout")
        return replace(self, data=_with(self.data, keys, value))

    def override(self, assignments: Sequence[str]) -> "RawConfig":
        """Apply each `KEY=VALUE` of `--set`."""
        for assignment in assignments:
            key, equals, value = assignment.partition("=")
            if not equals:
                raise KsectError(f"--set {assignment}: expected KEY=VALUE")
            place = f"--set {key}"
            parsed = parse_yaml(value, place, numbered=False)
            typed_as = Text.at(place, value, plain=True) if parsed is None else parsed
            self = self.set(Text.at(place, key.strip()), typed_as)
        return self

    def merge(self, other: Mapping[str, Any]) -> "RawConfig":
        """Lay other keys over these, mapping by mapping."""
        return replace(self, data=_merged(self.data, other))

    def place_of(self, *path: str | int) -> str:
        """Where the key at this path, or its nearest parent, was written."""
        place: str = self.name
        node: Any = self.data
        for step in path:
            if isinstance(node, Mapping) and step in node:
                place = getattr(next(key for key in node if key == step), "place", place)
                node = node[step]
            elif isinstance(node, list) and isinstance(step, int) and step < len(node):
                node = node[step]
                place = getattr(node, "place", place)
        return place

    def validate(self, model: type[Model]) -> Model:
        try:
            return model.model_validate(_plain(self.data), context={"base": self.base})
        except ValidationError as failure:
            errors = failure.errors()
        # A misspelt key also makes the right one missing, and is the better thing to hear.
        error = next((error for error in errors if error["type"] == "extra_forbidden"), errors[0])
        raise KsectError(f"{self.place_of(*error['loc'])}: {_explain(error, model)}")


def _with(node: Any, keys: Sequence[Text], value: Any) -> Any:
    if not keys:
        return value
    key, rest = keys[0], keys[1:]
    if isinstance(node, list):
        if not key.isdecimal() or int(key) >= len(node):
            raise KsectError(f"{key.place}: {key!r} is no index of that list of {len(node)}")
        return [_with(item, rest, value) if i == int(key) else item for i, item in enumerate(node)]
    mapping = dict(node) if isinstance(node, Mapping) else {}
    if not rest:
        mapping.pop(key, None)  # so that the key takes the new place
    return mapping | {key: _with(mapping.get(key), rest, value)}


def _merged(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(under)
    for key, value in over.items():
        old = merged.pop(key, None)
        # `patches` holds one choice of several, so two of them do not add up.
        nested = isinstance(old, Mapping) and isinstance(value, Mapping) and key != "patches"
        merged[key] = _merged(old, value) if nested else value
    return merged


def _plain(node: Any, as_typed: bool = False) -> Any:
    """Ordinary strings for `Text`. A key that is null takes its default."""
    if isinstance(node, Mapping):
        return {
            _plain(key): _plain(value, as_typed=key == "env")
            for key, value in node.items()
            if (as_typed and value is not None) or not is_null(value)
        }
    if isinstance(node, list | tuple):
        return [_plain(item) for item in node]
    return str(node) if isinstance(node, Text | Path) else node


def _explain(error: ErrorDetails, model: type[BaseModel]) -> str:
    path = error["loc"]
    # pydantic puts the name of a union's member into the path too.
    steps = [str(step) for step in path if "[" not in str(step) and step != "str"]
    key = ".".join(steps)
    if error["type"] == "extra_forbidden":
        return f"unknown key {key!r}; {_advice(str(path[-1]), model, path[:-1])}"
    if error["type"] == "missing":
        return f"the key {key!r} is missing"
    given = shortened(repr(error["input"]), 60)
    if error["type"] == "value_error":
        cause = error["msg"].removeprefix("Value error, ")
    elif error["type"] in ("model_type", "dict_type"):
        cause = f"expected `key: value` pairs, not {given}"
    else:
        cause = f"{error['msg'][0].lower()}{error['msg'][1:]}, not {given}"
    return f"{key}: {cause}" if key else cause


def _advice(key: str, root: type[BaseModel], parents: Sequence[str | int]) -> str:
    model = root
    for parent in parents:
        if field := model.model_fields.get(str(parent)):
            model = next(_models_in(field.annotation), model)
    if close := difflib.get_close_matches(key, model.model_fields, 1):
        return f"did you mean {close[0]!r}?"
    return f"the keys here are {', '.join(model.model_fields)}"


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if arguments := get_args(annotation):
        for argument in arguments:
            yield from _models_in(argument)
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
