import csv
import re

from hypothesis import given, settings
from hypothesis import strategies as st

from skysift.tables.text.quoting import build_quoted_field_pattern, find_opening_quote, find_quote_boundaries


@settings(max_examples=300, derandomize=True)
@given(st.text('",a\n', max_size=30))
def test_rows_end_where_the_csv_module_ends_them(text):
    text += "\n"
    boundaries = find_quote_boundaries(text.encode(), ",")
    line_ends = [match.end() for match in re.finditer("\n", text)]
    # The last line ends a row only if no quote is open before it.
    reader = csv.reader([*text.splitlines(keepends=True), "end\n"])
    row_line_numbers = [reader.line_num for _ in reader]
    expected = [line_ends[number - 1] for number in row_line_numbers[:-1]]
    assert [end for end in line_ends if find_opening_quote(boundaries, end) is None] == expected


def test_pattern_skips_a_quote_inside_a_field():
    text = b'12d30\'05",3",x,"a ""b"" c",4"\n"d\ne",5'
    assert re.findall(build_quoted_field_pattern(","), text) == [b'"a ""b"" c"', b'"d\ne"']
