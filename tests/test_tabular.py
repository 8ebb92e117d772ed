from pathlib import Path

import pytest

from stepwire.tabular import parse_table


def rows(text):
    return parse_table(Path("t.csv"), text, ["a"])


@pytest.mark.parametrize("text", ['a,b\n"1,250",2\n', "a\tb\n1,250\t2\n"])
def test_a_comma_that_may_mark_thousands_is_refused(text):
    with pytest.raises(ValueError, match=r't.csv:2: "1,250" could be 1250 or 1.250'):
        rows(text)


@pytest.mark.parametrize(
    ("text", "value"), [("a;b\n1,250;2\n", "1.250"), ('a,b\n"0,250",2\n', "0.250"), ('a,b\n"1,25",2\n', "1.25")]
)
def test_a_comma_that_can_only_be_decimal_is_read(text, value):
    assert rows(text) == [(2, {"a": value, "b": "2"})]


def test_a_quoted_cell_may_hold_line_breaks_and_later_lines_keep_their_numbers():
    text = 'a,b\n"one\n# two",1\n# a comment, with "a quote\nthree,2\n'
    assert rows(text) == [(2, {"a": "one\n# two", "b": "1"}), (5, {"a": "three", "b": "2"})]


def test_a_quotation_mark_that_is_never_closed_does_not_swallow_the_rest():
    with pytest.raises(ValueError, match=r"t\.csv:2: a quotation mark is never closed"):
        rows('a,b\n1,"note\n2,fine\n')
