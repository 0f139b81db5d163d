import pytest

from flowbound.core.data import parse
from flowbound.errors import InvalidInput


def test_no_number_is_rounded():
    assert parse("[19.90, 0.10000000000000001, 123456789012345678901]") == [19.9, 0.1, 123456789012345678901]
    assert parse("[12345678901234567.89, 1e999]") == ["12345678901234567.89", "1e999"]


@pytest.mark.parametrize(
    "text", ["1e99999999999999999999", "NaN", r'{"\ud800": 1}', "[" * 33 + "0" + "]" * 33, "[" * 10**6], ids=len
)
def test_json_that_nothing_could_store_is_refused(text):
    with pytest.raises(InvalidInput, match="JSON"):
        parse(text)
