import json
from decimal import Decimal
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flowbound.core.data import compact
from flowbound.core.fields import Field, FieldType, conform
from flowbound.errors import InvalidInput

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=300)
FIELDS = {kind: Field(type=kind, options=("a",) * (kind == "choice")) for kind in get_args(FieldType)}
anything = st.one_of(
    st.booleans(), st.integers(), st.floats(), st.decimals(), st.text(), st.dates(), st.datetimes(), st.lists(st.none())
)


@seeded
@given(st.sampled_from(list(FIELDS)), anything)
def test_a_value_is_refused_or_stored_as_json_that_conforms_again(kind, value):
    try:
        stored = conform(FIELDS, {kind: value})
    except InvalidInput:
        return
    assert conform(FIELDS, json.loads(compact(stored))) == stored


@seeded
@given(st.decimals(-(10**30), 10**30, places=2), st.integers(-(10**60), 10**60))
def test_money_and_big_integers_stay_exact(amount, count):
    stored = json.loads(compact(conform(FIELDS, {"money": amount, "number": str(count)})))
    assert (Decimal(stored["money"]), stored["number"]) == (amount, count)


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        ("text", "", 1),
        ("number", 2.5, True),
        ("number", 0, "1e999999999"),
        ("money", "19.90", "NaN"),
        ("boolean", False, "false"),
        ("date", "2027-02-28", "2027-02-29"),
        ("datetime", "2027-03-28T09:30:00+03:00", "2027-03-28T09:30:00"),
        ("choice", "a", "A"),
        ("email", "ada@example.com", "ada@example"),
        ("phone", "+90 (212) 555-0100", "12"),
        ("url", "https://example.com/a?b", "javascript:alert(1)"),
    ],
)
def test_each_type_takes_its_own_values(kind, good, bad):
    assert conform(FIELDS, {kind: good}) == {kind: good}
    with pytest.raises(InvalidInput, match=f"`{kind}`"):
        conform(FIELDS, {kind: bad})


def test_every_reason_is_given_at_once():
    fields = {"product": Field(type="text", required=True), "count": Field(type="number")}
    with pytest.raises(InvalidInput, match=r"`product` is required.*Did you mean `product`.*`count`"):
        conform(fields, {"prodct": "basil", "count": "few"})
