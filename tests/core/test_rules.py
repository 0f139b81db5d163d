import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from flowbound.core.fields import Field
from flowbound.core.rules import Rule, first_failing
from flowbound.errors import InvalidInput
from flowbound.workspace.advice import can_match

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)
NUMBER = Field(type="number")
COMPARISONS = ["eq", "ne", "lt", "lte", "gt", "gte"]
scalars = st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=4)
values = st.recursive(scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab"), inner))


def rule(op, value=None):
    return Rule(field="x", op=op, value=value)


def test_text_compares_as_the_number_it_stands_for():
    assert rule("lt", "2.5").verdict({"x": 2}, NUMBER)
    assert rule("lt", "10").verdict({"x": 2}, NUMBER)
    with pytest.raises(InvalidInput, match="not a number"):
        rule("lt", "few").operand(NUMBER)


def test_without_a_schema_a_value_compares_by_its_json_type():
    assert rule("eq", "10").verdict({"x": 10})
    assert not rule("eq", 7).verdict({"x": "007"})
    assert not rule("eq", 1).verdict({"x": True})
    assert Rule(field="a.0.b", op="eq", value=1.0).verdict({"a": [{"b": 1}]})


@pytest.mark.parametrize("limit", [200, "200.00"])
def test_an_amount_in_text_is_ordered_as_a_number(limit):
    verdicts = [rule("gt", limit).verdict({"x": amount}) for amount in ("1000.00", "30", "lots")]
    assert verdicts == [True, False, None]


def test_times_compare_as_moments():
    assert rule("eq", "2027-01-01T12:00:00Z").verdict({"x": "2027-01-01T15:00:00+03:00"}, Field(type="datetime"))


def test_the_first_failing_rule_is_named():
    rules = [rule("gt", 1), rule("gt", 5), rule("gt", 9)]
    assert first_failing(rules, {"x": 3}) is rules[1]
    assert first_failing(rules, {"x": 10}) is None


@seeded
@given(st.integers(-(10**40), 10**40), st.integers(-1, 1), st.sampled_from([NUMBER, Field(type="money")]))
def test_big_numbers_compare_exactly(number, offset, field):
    verdicts = [rule(op, str(number + offset)).verdict({"x": number}, field) for op in COMPARISONS]
    assert verdicts == [offset == 0, offset != 0, offset > 0, offset >= 0, offset < 0, offset <= 0]


@seeded
@given(st.sampled_from([*COMPARISONS, "in", "contains", "exists"]), values, values, st.sampled_from([None, NUMBER]))
def test_any_rule_judges_any_data_and_a_missing_field_matches_only_exists_false(op, value, found, field):
    try:
        valid = rule(op, value)
    except ValidationError:
        return
    assert valid.verdict({"x": found}, field) in (True, False, None)
    for data in ({}, {"x": None}):
        assert bool(valid.verdict(data, field)) == (op == "exists" and value is False)


@seeded
@given(values, values)
def test_ne_is_the_opposite_of_eq_and_in_is_any_eq(value, found):
    equal = rule("eq", value).verdict({"x": found})
    assert rule("ne", value).verdict({"x": found}) is not equal
    assert rule("in", [value]).verdict({"x": found}) is equal


@seeded
@given(st.lists(st.builds(rule, st.sampled_from(COMPARISONS), st.integers(0, 3)), min_size=1, max_size=4))
def test_rules_are_called_impossible_only_if_they_are(rules):
    witnesses = [n / 2 for n in range(-1, 8) if first_failing(rules, {"x": n / 2}, {"x": NUMBER}) is None]
    assert can_match(rules, NUMBER) or not witnesses
