"""Builds typed dataclasses from plain data, so that their fields are the only config schema."""

import contextlib
import dataclasses
import functools
import math
import numbers
import os
import reprlib
import types
import typing
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

from canter.core.errors import CanterError, suggestion

PYTHON_OBJECT = "<python object>"
"""Stands in a saved config for a value that only the caller's code can supply."""


@dataclasses.dataclass(frozen=True)
class Between:
    """The values that a numeric field accepts."""

    low: float = -math.inf
    high: float = math.inf
    excludes_low: bool = False

    def __contains__(self, value: float) -> bool:
        return self.low <= value <= self.high and not (self.excludes_low and value == self.low)

    def __str__(self) -> str:
        lower = f"{'above' if self.excludes_low else 'at least'} {self.low:,}"
        return lower if self.high == math.inf else f"{lower} and at most {self.high:,}"


Count = Annotated[int, Between(1, 2**31 - 1)]
Natural = Annotated[int, Between(0, 2**31 - 1)]
Steps = Annotated[int, Between(1, 10**15)]
Positive = Annotated[float, Between(0, excludes_low=True)]
NonNegative = Annotated[float, Between(0)]
Fraction = Annotated[float, Between(0, 1)]


def build[Settings](kind: type[Settings], data: Any, where: str = "", base: Settings | None = None) -> Settings:
    """An instance of `kind` with `data` laid over `base`, or over the defaults.

    `where` is the dotted prefix that error messages put before each key.
    """
    if not isinstance(data, Mapping):
        raise CanterError(
            f"{where.rstrip('.') or 'A config'} must be a mapping of keys to values, not {reprlib.repr(data)}."
        )
    hints = typing.get_type_hints(kind, include_extras=True)
    fields = {field.name: field for field in dataclasses.fields(typing.cast(Any, kind))}
    values = {name: getattr(base, name) for name in fields} if base is not None else {}
    for name, value in data.items():
        if name not in fields:
            hint = suggestion(f"{where}{name}", (where + field for field in fields))
            raise CanterError(f"Unknown key '{where}{name}'. {hint or 'docs/config.md lists every key.'}")
        values[name] = convert(hints[name], value, f"{where}{name}", values.get(name, fields[name].default))
    return kind(**values)


def convert(hint: Any, value: Any, key: str, default: Any = None) -> Any:
    """`value` as the type `hint`, or an error that names `key`."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        converted = convert(arguments[0], value, key)
        if converted not in arguments[1]:
            raise CanterError(f"{key} must be {arguments[1]}, not {value}.")
        return converted
    if origin in (types.UnionType, typing.Union):
        if type(None) in arguments and (value is None or (isinstance(value, str) and value.lower() == "none")):
            return None
        if callable(value) and any(typing.get_origin(option) is Callable for option in arguments):
            return value
        return convert(arguments[0], value, key, default)
    if origin is Literal:
        choice = "none" if value is None else value.lower() if isinstance(value, str) else value
        if choice not in arguments:
            raise CanterError(f"{key} cannot be {reprlib.repr(value)}. {suggestion(str(value), arguments)}")
        return choice
    if origin is tuple:
        items = value.split(",") if isinstance(value, str) else value if isinstance(value, list | tuple) else [value]
        if arguments[-1] is not Ellipsis and len(items) != len(arguments):
            raise CanterError(f"{key} must be a list of {len(arguments)} values, not {reprlib.repr(value)}.")
        return tuple(convert(arguments[0], item, key) for item in items)
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        base = default if isinstance(default, hint) else None
        return value if isinstance(value, hint) else build(hint, {} if value is None else value, f"{key}.", base)
    if hint in (int, float):
        return _number(value, key, whole=hint is int)
    if hint is bool and isinstance(value, str):
        value = _TRUTHS.get(value.lower(), value)
    if hint is str and isinstance(value, os.PathLike):
        value = os.fspath(value)
    if origin is dict:
        hint, value = Mapping, {} if value is None else value
    if hint is Any or isinstance(value, hint):
        return value
    raise CanterError(f"{key} must be {_NAMES[hint]}, not {reprlib.repr(value)}.")


_NAMES = {bool: "true or false", str: "text", Mapping: "a mapping of keys to values"}
_TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def _number(value: Any, key: str, whole: bool) -> float:
    if isinstance(value, numbers.Real | str) and not isinstance(value, bool):
        with contextlib.suppress(ValueError, OverflowError):
            number = float(value)
            if not whole and math.isfinite(number):
                return number
            if whole and number.is_integer():
                return int(value) if isinstance(value, numbers.Integral) else int(number)
    wanted = "a whole number such as 64, 1e6 or 1_000_000" if whole else "a finite number such as 0.5 or 5e-4"
    raise CanterError(f"{key} must be {wanted}, not {reprlib.repr(value)}.")


def to_data(value: Any) -> Any:
    """`value` as JSON and YAML can hold it, with `PYTHON_OBJECT` for whatever they cannot."""
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, float):
        return float(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: to_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_data(item) for item in value]
    if dataclasses.is_dataclass(value) and any(kind.__module__.startswith("canter.") for kind in type(value).__mro__):
        return {field.name: to_data(getattr(value, field.name)) for field in dataclasses.fields(value)}
    return to_data(value.item()) if getattr(value, "shape", None) == () else PYTHON_OBJECT  # a NumPy scalar


def merge(base: Mapping[str, Any], *layers: Mapping[str, Any], dotted: bool = True) -> dict[str, Any]:
    """Nested mappings laid over one another; later ones win. A `dotted` key reaches into its mapping.

    A keyword's value belongs to someone else, so the keys within one are taken as they are.
    """
    merged = dict(base)
    for layer in layers:
        for name, item in layer.items():
            key, *path = name.split(".") if dotted and isinstance(name, str) else [name]
            item = functools.reduce(lambda inner, outer: {outer: inner}, reversed(path), item)
            below = merged.get(key)
            if type(item) is dict or (dotted and isinstance(item, Mapping)):
                own_keys = dotted and not str(key).endswith("_kwargs")
                merged[key] = merge(below if isinstance(below, Mapping) else {}, item, dotted=own_keys)
            elif item is not None or not (dotted and isinstance(below, Mapping)):  # an empty section changes nothing
                merged[key] = item
    return merged


def flatten(data: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested mappings as one mapping with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in data.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat
