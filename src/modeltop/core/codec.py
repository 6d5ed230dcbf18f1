"""Dataclasses to JSON and back. Defaults are left out and unknown fields ignored, so records outlive versions."""

import dataclasses
import math
import types
import typing
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")


@cache
def _defaults(kind: type) -> dict[str, Any] | None:
    if dataclasses.is_dataclass(kind):
        return {field.name: field.default for field in dataclasses.fields(kind)}
    if hasattr(kind, "_fields"):
        return {name: kind._field_defaults.get(name, dataclasses.MISSING) for name in kind._fields}  # type: ignore[attr-defined]
    return None


def encode(value: Any) -> Any:
    kind: Any = type(value)
    if value is None or kind in (int, str, float, bool):
        return value
    if kind in (list, tuple):
        return [encode(item) for item in value]
    if kind is dict:
        return {key: encode(item) for key, item in value.items()}
    if kind is bytes:
        return value.decode("latin-1")
    fields = _defaults(kind) or {}
    return {name: encode(item) for name, default in fields.items() if (item := getattr(value, name)) != default}


def decode(kind: type[T], data: Any) -> T:
    """Raises ValueError where the data does not have the shape of `kind`."""
    try:
        return typing.cast(T, _decoder(kind)(data))  # type: ignore[arg-type]
    except (TypeError, AttributeError, OverflowError) as error:
        raise ValueError(f"not a valid {kind.__name__}: {error}") from None


def _plain(kind: type) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        if kind is float and math.isfinite(value):
            return float(value)
        if kind is float or not isinstance(value, kind):
            raise TypeError(f"{value!r} is no {kind.__name__}")
        return value

    return check


@cache
def _decoder(kind: Any) -> Callable[[Any], Any]:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        present = _decoder(arguments[0])
        return lambda value: None if value is None else present(value)
    if origin is dict:
        item = _decoder(arguments[1])
        return lambda value: {key: item(one) for key, one in value.items()}
    if origin is list or (origin is tuple and arguments[-1] is ...):
        item = _decoder(arguments[0])
        return lambda value: origin(map(item, value))
    if origin is tuple:
        items = [_decoder(argument) for argument in arguments]
        return lambda value: tuple(item(one) for item, one in zip(items, value, strict=True))
    if kind is bytes:
        return lambda value: value.encode("latin-1")
    if _defaults(kind) is None:
        return _plain(kind)
    fields = {name: _decoder(hint) for name, hint in typing.get_type_hints(kind).items()}
    return lambda value: kind(**{name: fields[name](one) for name, one in value.items() if name in fields})
