"""Rules: the conditions of subscriptions, `continue_if` and approvals."""

import operator
from collections.abc import Iterable, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any, Literal, Self

from pydantic import JsonValue, model_validator

from flowbound.core.data import compact, dig
from flowbound.core.definitions.base import Definition
from flowbound.core.fields import Field
from flowbound.errors import InvalidInput

ORDERINGS = {"lt": operator.lt, "lte": operator.le, "gt": operator.gt, "gte": operator.ge}
_ORDERED_TYPES = ("number", "money", "date", "datetime", "text")
_NOT_TEXT = ("number", "money", "boolean", "date", "datetime")
_NUMBER = Field(type="number")


class Rule(Definition):
    field: str
    """A field's key or, where the data has no declared fields, a dotted path."""
    op: Literal["eq", "ne", "lt", "lte", "gt", "gte", "in", "contains", "exists"]
    value: JsonValue = None

    @model_validator(mode="after")
    def _value_fits_the_operator(self) -> Self:
        if self.op == "exists":
            if not isinstance(self.value, bool | None):
                raise ValueError("`exists` takes true or false")
        elif self.value is None:
            raise ValueError(f"`{self.op}` needs a `value`; to test for a missing field use `op: exists, value: false`")
        elif self.op == "in" and not isinstance(self.value, list):
            raise ValueError("`in` takes a list of values")
        elif self.op in ORDERINGS and isinstance(self.value, bool | list | dict):
            raise ValueError(f"`{self.op}` takes a number or text")
        return self

    def __str__(self) -> str:
        return f"{self.field} {self.op} {'true' if self.value is None else compact(self.value)}"

    def operand(self, field: Field | None) -> Any:
        """The value as it compares. Raises InvalidInput if this rule makes no sense for `field`."""
        if field is None or self.op == "exists":
            return _by_json_type(self.value)
        if self.op == "contains":
            if field.type in _NOT_TEXT or not isinstance(self.value, str):
                raise InvalidInput(f"`contains` looks for text in text, and `{self.field}` is a {field.type}")
            return self.value
        if self.op in ORDERINGS and field.type not in _ORDERED_TYPES:
            raise InvalidInput(f"a {field.type} has no order, so `{self.op}` cannot apply")
        if self.op == "in" and isinstance(self.value, list):
            return [field.read(item) for item in self.value]
        return field.read(self.value)

    def verdict(self, data: object, field: Field | None = None) -> bool | None:
        """Whether the rule holds, or None where the two sides are of types that have no order between them."""
        found = dig(data, self.field)
        if self.op == "exists":
            return (found is not None) == (self.value is not False)
        if found is None:
            return False
        if field:
            with suppress(InvalidInput):
                return self._compare(field.read(found), self.operand(field))
        found, wanted = _by_json_type(found), self.operand(None)
        if self.op in ORDERINGS and isinstance(wanted := _number_if_possible(wanted), Decimal):
            found = _number_if_possible(found)  # Money travels as text, and so do a form's values.
        return self._compare(found, wanted)

    def _compare(self, found: Any, wanted: Any) -> bool | None:
        match self.op:
            case "eq":
                return _same(found, wanted)
            case "ne":
                return not _same(found, wanted)
            case "in":
                return any(_same(found, item) for item in wanted)
            case "contains" if isinstance(found, list):
                return any(_same(item, wanted) for item in found)
            case "contains":
                return isinstance(found, str) and isinstance(wanted, str) and wanted in found
            case _:
                return bool(ORDERINGS[self.op](found, wanted)) if type(found) is type(wanted) else None


def first_failing(rules: Iterable[Rule], data: object, fields: Mapping[str, Field] | None = None) -> Rule | None:
    """The first rule that does not hold. Paths outside `fields` compare by their JSON type."""
    return next((rule for rule in rules if not rule.verdict(data, (fields or {}).get(rule.field))), None)


def _by_json_type(value: object) -> Any:
    if isinstance(value, list | tuple):
        return [_by_json_type(item) for item in value]
    if isinstance(value, int | float) and not isinstance(value, bool):
        return Decimal(str(value))
    return value


def _number_if_possible(value: object) -> Any:
    with suppress(InvalidInput):
        return _NUMBER.read(value)
    return value


def _same(found: object, wanted: object) -> bool:
    wanted = _number_if_possible(wanted) if isinstance(found, Decimal) else wanted
    return type(found) is type(wanted) and found == wanted
