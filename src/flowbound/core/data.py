"""JSON data that comes from users and models: reading it, bounding it, and reaching into it."""

import json
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from difflib import get_close_matches
from typing import Any, NoReturn

from pydantic import ValidationError
from pydantic_core import PydanticSerializationError, to_jsonable_python

from flowbound.errors import InvalidInput

MAX_NESTING = 32


def parse(text: str | bytes, *, parse_float: Callable[[str], Any] = float) -> Any:
    """Read JSON. Pass `parse_float=Decimal` where amounts must stay exact."""
    try:
        value = json.loads(text, parse_float=parse_float, parse_constant=_refuse_constant)
    except RecursionError:
        raise InvalidInput(f"the JSON is nested deeper than {MAX_NESTING} levels") from None
    except ValueError as error:
        raise InvalidInput(f"not valid JSON: {error}") from None
    _check_nesting(value, "the JSON")
    return value


def faithful(number: str) -> float | str:
    """For `parse_float`: a float where that is the very number that was written, and otherwise its text."""
    return float(number) if Decimal(repr(float(number))) == Decimal(number) else number


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a number")


def _check_nesting(value: Any, what: str) -> None:
    level = [value]
    for _ in range(MAX_NESTING):
        parents = [item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list)]
        if not (level := [child for parent in parents for child in parent]):
            return
    raise InvalidInput(f"{what} is nested deeper than {MAX_NESTING} levels")


def plain(value: object, what: str, max_bytes: int) -> Any:
    """A copy of `value` in JSON's own types. Decimals and dates become text."""
    try:
        data = to_jsonable_python(value)
        size = len(compact(data).encode())
    except (PydanticSerializationError, ValueError, TypeError) as error:
        raise InvalidInput(f"{what} cannot be written as JSON: {clip(str(error), 200)}") from None
    if size > max_bytes:
        raise InvalidInput(f"{what} is {size:,} bytes of JSON, and the limit is {max_bytes:,}")
    _check_nesting(data, what)
    return data


def compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), allow_nan=False)


def clip(text: str, limit: int) -> str:
    """`text`, cut to `limit` characters with a mark where it was cut."""
    return text if len(text) <= limit else text[: limit - 1] + "…"


def clip_bytes(text: str, limit: int) -> str:
    """The same for UTF-8 bytes, which are what a payload's limit counts."""
    return text if len(text.encode()) <= limit else text.encode()[: limit - 3].decode(errors="ignore") + "…"


def dig(data: object, path: str) -> Any:
    """The value at a dotted path such as `items.0.name`, or None."""
    for part in path.split("."):
        if isinstance(data, Mapping):
            data = data.get(part)
        elif isinstance(data, list | tuple) and part.isdecimal() and int(part) < len(data):
            data = data[int(part)]
        else:
            return None
    return data


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that helps someone who wrote `name` where one of `known` was expected."""
    names = sorted(known)
    if close := get_close_matches(name[:200], names, n=1):
        return f"Did you mean `{close[0]}`?"
    return f"Choose from: {clip(', '.join(names), 400)}." if names else "There are none."


def explain(error: ValidationError) -> str:
    """A pydantic error on one line, without the input, which may be huge."""
    problems = (
        (".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, ")) for problem in error.errors()
    )
    return clip("; ".join(f"`{place}`: {cause}" if place else cause for place, cause in problems), 1000)
