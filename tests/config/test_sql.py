import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skysift import SkysiftError
from skysift.config import sql

ROWS = pl.DataFrame(
    {"a": pl.Series([0.1, 0.5, None], dtype=pl.Float32), "b c": [1, 2, 3], "flags": ["0000", "D0h0", None]}
)


def evaluate_expression(expression):
    return sql.evaluate_columns(ROWS, {"x": sql.parse_expression(expression)})["x"].to_list()


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("a <= 0.1", [True, False, None]),
        ("A BETWEEN 0 AND 0.1", [True, False, None]),
        ('a not between 0.2 and 1 or "B C" = 3', [True, False, True]),
        ('case when (a + 0) between 0 and 0.1 then 1 else "b c" end', [1, 2, 3]),
        ('"b c" − 1', [0, 1, 2]),
        ("substr(flags, 1, 1) not in ('D', 'P')", [True, False, None]),
        ("7", [7, 7, 7]),
    ],
)
def test_expression_evaluates_to_expected_values(expression, expected):
    assert evaluate_expression(expression) == expected


@pytest.mark.parametrize(
    "expression",
    [
        "a in (select x from read_csv('secret.csv'))",
        "read_parquet('x')",
        "a - avg(a)",
        "columns('a')",
        '"*"',
        "a b",
        "a) + (a",
        "a; drop table x",
        "a ^ 2",
        "(" * 100 + "a" + ")" * 100,
        "a + " * 600 + "a",
        "",
    ],
)
def test_only_row_wise_arithmetic_is_accepted(expression):
    with pytest.raises(SkysiftError):
        sql.parse_expression(expression)


def test_cut_must_be_boolean():
    with pytest.raises(SkysiftError, match="not true or false"):
        sql.evaluate_columns(ROWS, {"x": sql.parse_expression("a + 1")}, boolean=True)


TOKENS = "a flags 1 0.5 'x' ( ) , + - * / % & < = <> and or not between in is null like case when then else end"


@given(st.lists(st.sampled_from([*TOKENS.split(), "pow(", "substr(", "round(", "coalesce("]), max_size=9))
def test_random_tokens_evaluate_or_raise_skysift_error(tokens):
    try:
        values = evaluate_expression(" ".join(tokens))
    except SkysiftError as error:
        assert "expression" in str(error) or "cannot be evaluated" in str(error)
    else:
        assert len(values) == ROWS.height
