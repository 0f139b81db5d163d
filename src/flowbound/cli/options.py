"""Options that several commands share, and reading JSON from them."""

from collections.abc import Callable
from decimal import Decimal
from typing import Annotated, Any, TypeVar

from typer import Option

from flowbound.errors import InvalidInput

T = TypeVar("T")

Wait = Annotated[
    bool, Option("--wait", help="Return once the flow is no longer running; exit with 3 if it stopped or a run failed.")
]
Test = Annotated[bool, Option("--test", help="Run the draft, with every write simulated.")]
Member = Annotated[str, Option("--as", metavar="MEMBER", help="The member who does this.")]
IdempotencyKey = Annotated[
    str | None, Option(metavar="KEY", help="A second start with this key gives the same flow, not a new one.")
]


def checked(model: Callable[..., T], /, **fields: Any) -> T:
    """A pydantic model made from options."""
    from pydantic import ValidationError

    from flowbound.core.data import explain

    try:
        return model(**fields)
    except ValidationError as error:
        raise InvalidInput(explain(error)) from None


def _unrounded(literal: str) -> float | str:
    """A float where one holds the number. Otherwise its text, which is how money travels."""
    return number if Decimal(repr(number := float(literal))) == Decimal(literal) else literal


def json_value(option: str, text: str, parse_float: Callable[[str], Any] = _unrounded) -> Any:
    from flowbound.core.data import parse

    try:
        return parse(text, parse_float=parse_float)
    except InvalidInput as error:
        raise InvalidInput(f"{option}: {error}") from None
    except ArithmeticError:
        raise InvalidInput(f"{option}: a number in it is out of range") from None


def json_object(option: str, text: str, parse_float: Callable[[str], Any] = _unrounded) -> dict[str, Any]:
    if not isinstance(value := json_value(option, text, parse_float), dict):
        raise InvalidInput(f'{option} must be a JSON object, such as \'{{"product": "basil"}}\'')
    return value
