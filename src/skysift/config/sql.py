"""The SQL expressions of recipes. Polars evaluates them after the tokeniser has restricted them to
arithmetic on the columns of one row: Polars SQL could otherwise read files."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache

import polars as pl

from skysift.errors import SkysiftError, format_suggestion, summarise_error

MAX_LENGTH = 2000
MAX_DEPTH = 30

_STRING_FUNCTIONS = {"length", "lower", "substr", "trim", "upper"}
FUNCTIONS = (
    {"abs", "ceil", "floor", "mod", "round", "sign", "coalesce", "greatest", "least", "nullif"}
    | {"exp", "ln", "log10", "pow", "power", "sqrt"}
    | {"acos", "asin", "atan", "atan2", "cos", "degrees", "pi", "radians", "sin", "tan"}
    | _STRING_FUNCTIONS
)
_DELIMITERS = {"and", "or", "not", "case", "when", "then", "else", "end", ","}
_INEQUALITIES = {"<", "<=", ">", ">="}
_KEYWORDS = _DELIMITERS - {","} | {"between", "false", "in", "is", "like", "null", "true"}
_NULL_HANDLERS = {"and", "or", "case", "is", "in", "coalesce", "greatest", "least", "nullif"}
_UNTYPED_TEST = re.compile(
    r'(?:^|(?<=\( )|(?<=and )|(?<=or )|(?<=not ))"[^"]+" (?:is (?:not )?null|(?:=|<>|!=) "[^"]+")(?= \)| and| or|$)'
)
_TOKEN = re.compile(
    r"""\s*(?:(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)|(?P<identifier>[^\W\d]\w*)"""
    r"""|(?P<quoted>"[^"]+")|(?P<string>'(?:[^'\\]|'')*')|(?P<operator><=|>=|<>|!=|==|[-+*/%&<>=(),]))"""
)


@dataclass(frozen=True)
class Expression:
    """`names` are the columns that it reads, in lower case."""

    text: str
    names: tuple[str, ...]
    polars_expression: pl.Expr
    uses_strings: bool
    numeric_names: frozenset[str]
    """The columns that it does more with than test for null, or compare for equality with another column."""
    propagates_nulls: bool
    """Whether the result is certain to be null if any column is."""


@lru_cache(maxsize=4096)
def parse_expression(text: str) -> Expression:
    if len(text) > MAX_LENGTH:
        raise SkysiftError(f"an expression has {len(text):,} characters, and the limit is {MAX_LENGTH:,}")
    try:
        tokens = _expand_chains(_expand_between(_tokenise_expression(text.replace("−", "-").strip())))
        expression = pl.sql_expr(f"({' '.join(tokens)})")
    except (SkysiftError, pl.exceptions.PolarsError) as error:
        reason = summarise_error(error) if isinstance(error, SkysiftError) else "syntax error"
        raise SkysiftError(f"`{text}` is not a valid expression: {reason}") from None
    names = tuple(dict.fromkeys(token[1:-1] for token in tokens if token[0] == '"'))
    uses_strings = any(token[0] == "'" or token in _STRING_FUNCTIONS for token in tokens)
    numeric_names = frozenset(re.findall(r'"([^"]+)"', _UNTYPED_TEST.sub("", " ".join(tokens))))
    return Expression(text, names, expression, uses_strings, numeric_names, _NULL_HANDLERS.isdisjoint(tokens))


def _tokenise_expression(text: str) -> list[str]:
    """Column names are returned in quotes, so that Polars cannot parse one as a keyword."""
    tokens: list[str] = []
    offset = depth = 0
    while offset < len(text):
        if not (match := _TOKEN.match(text, offset)):
            character = text[offset:].lstrip()[0]
            raise SkysiftError(f"unexpected character {character!r}{'; write pow(x, 2)' if character == '^' else ''}")
        offset, token = match.end(), match[str(match.lastgroup)]
        if match.lastgroup in ("identifier", "quoted"):
            token = token.lower()
            if token not in _KEYWORDS and text[offset:].lstrip().startswith("("):
                if token not in FUNCTIONS:
                    raise SkysiftError(f"there is no function {token}.{format_suggestion(token, FUNCTIONS)}")
            elif token not in _KEYWORDS and match.lastgroup == "identifier":
                token = f'"{token}"'
            if token == '"*"' or token.startswith('"^'):
                raise SkysiftError("a column name cannot be a pattern")
        depth += (token in ("(", "case")) - (token in (")", "end"))
        if not 0 <= depth <= MAX_DEPTH:
            raise SkysiftError(f"its parentheses are unbalanced, or nested more than {MAX_DEPTH} deep")
        tokens.append("=" if token == "==" else token)
    if depth or not tokens:
        raise SkysiftError("a parenthesis or CASE is not closed" if tokens else "it is empty")
    return tokens


def _expand_between(tokens: list[str]) -> list[str]:
    """Rewrite `x BETWEEN a AND b` as two comparisons. Polars' BETWEEN widens a float32 before comparing,
    so that 0.1 falls outside 0 to 0.1."""
    while "between" in tokens:
        index = tokens.index("between")
        negated = tokens[index - 1 : index] == ["not"]
        start = _find_operand_end(tokens, index - 1 - negated, -1) + 1
        middle = _find_operand_end(tokens, index + 1, 1)
        stop = _find_operand_end(tokens, middle + 1, 1)
        if tokens[middle : middle + 1] != ["and"] or len(tokens) > MAX_LENGTH:
            raise SkysiftError("BETWEEN needs the form x BETWEEN a AND b")
        value, low, high = tokens[start : index - negated], tokens[index + 1 : middle], tokens[middle + 1 : stop]
        condition = ["(", *value, ">=", *low, "and", *value, "<=", *high, ")"]
        tokens = [*tokens[:start], *(["(", "not", *condition, ")"] if negated else condition), *tokens[stop:]]
    return tokens


def _expand_chains(tokens: list[str]) -> list[str]:
    """Rewrite `a < x < b` as two comparisons. SQL would compare the Boolean `a < x` with `b`."""
    for index in (index for index, token in enumerate(tokens) if token in _INEQUALITIES):
        second = _find_operand_end(tokens, index + 1, 1, _INEQUALITIES)
        if second < len(tokens) and tokens[second] in _INEQUALITIES:
            if "&" in (middle := tokens[index + 1 : second]) or len(tokens) > MAX_LENGTH:
                raise SkysiftError("join comparisons with `and`")
            start, stop = _find_operand_end(tokens, index, -1) + 1, _find_operand_end(tokens, second, 1)
            condition = ["(", *tokens[start:second], "and", *middle, *tokens[second:stop], ")"]
            return _expand_chains([*tokens[:start], *condition, *tokens[stop:]])
    return tokens


def _find_operand_end(tokens: list[str], index: int, direction: int, operators: Collection[str] = ()) -> int:
    """Return the first index in `direction` (±1) that is outside the operand at `index`, which `operators` end too."""
    depth = 0
    while 0 <= index < len(tokens):
        depth += direction * ((tokens[index] in ("(", "case")) - (tokens[index] in (")", "end")))
        if depth < 0 or (depth == 0 and tokens[index] in {*_DELIMITERS, *operators} - {"case", "end"}):
            break
        index += direction
    return index


def evaluate_columns(frame: pl.DataFrame, expressions: dict[str, Expression], boolean: bool = False) -> pl.DataFrame:
    """Return a column for each expression. With `boolean`, any other result type is an error."""
    aliased = {f" {index}": expression.polars_expression for index, expression in enumerate(expressions.values())}
    try:
        result = frame.lazy().with_columns(**aliased).select(list(aliased)).collect(engine="in-memory")
        result.columns = list(expressions)
    except pl.exceptions.PolarsError as error:
        if len(expressions) > 1:
            for name, expression in expressions.items():
                evaluate_columns(frame, {name: expression}, boolean)
        listing = "`, `".join(expression.text for expression in expressions.values())
        reason = summarise_error(error)
        raise SkysiftError(f"`{listing}` cannot be evaluated: {reason}. Check it against the column types.") from None
    for name, dtype in result.schema.items():
        if boolean and dtype not in (pl.Boolean, pl.Null):
            raise SkysiftError(f"The cut `{expressions[name].text}` is not true or false. Make it a comparison.")
    return result
