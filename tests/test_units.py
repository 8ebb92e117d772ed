import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepwire import units


@pytest.mark.parametrize(
    ("parse", "texts", "value"),
    [
        (units.parse_rate, ["400 Gb/s", "400Gbps", "400 gbps", "400 Gbit/s", "50 GB/s", "50GBps", "0.4 Tb/s"], 400e9),
        (units.parse_rate, ["400\xa0Gb/s", "4e2 Gb/s", "400 Gb / s", "400_000 Mb/s", "400Gbit"], 400e9),
        (units.parse_size, ["1 GiB", "1024MiB", "1 gib", "1073741824 B", "1073741824 bytes"], 2**30),
        (units.parse_size, ["1 GB", "1000 MB", "1gb", "1e6 kB", "1000000 KB"], 10**9),
        (units.parse_time, ["1 us", "1 µs", "1μs", "1000 ns", "0.001 ms", "1 microsecond", "1e-6 s"], 1e-6),
        (units.parse_time, ["0", 0, "0 ms"], 0),
        (units.parse_percent, ["0.1%", "0.1 %", ".1%"], 0.001),
    ],
)
def test_quantities_are_read_as_people_type_them(parse, texts, value):
    assert [parse(text) for text in texts] == [value] * len(texts)


@pytest.mark.parametrize(
    ("parse", "text", "complaint"),
    [
        (units.parse_time, "2", 'has no unit; write it like "2 us"'),
        (units.parse_time, "-1 ms", "negative"),
        (units.parse_time, "1,5 ms", "ambiguous"),
        (units.parse_time, "1 GB", "not a time"),
        (units.parse_time, "nan s", "not a quantity"),
        (units.parse_rate, "3,600 Gb/s", "ambiguous"),
        (units.parse_rate, "400 GBPS", "bits or bytes"),
        (units.parse_rate, "400 Gb", "not a rate"),
        (units.parse_rate, "400G", "not a rate"),
        (units.parse_size, "1 Gb", "reads as bits"),
        (units.parse_size, "1.5 B", "whole number"),
        (units.parse_size, "1 GB/s", "not a size"),
        (units.parse_percent, "0.1", "has no unit"),
    ],
)
def test_what_could_be_misread_is_refused(parse, text, complaint):
    with pytest.raises(ValueError, match=complaint):
        parse(text)


@given(st.floats(1e-12, 1e15), st.integers(1, 10**15), st.floats(0, 1))
def test_exact_formats_give_the_value_back(number, size, share):
    assert units.parse_time(units.format_time(number, exact=True)) == number
    assert units.parse_rate(units.format_rate(number, exact=True)) == number
    assert units.parse_size(units.format_size(size, exact=True)) == size
    assert units.parse_percent(units.format_percent(share)) == share


def test_short_formats_keep_four_digits():
    assert units.format_time(0.037_612_3) == "37.61 ms"
    assert units.format_time(0.999_99) == "1 s"
    assert units.format_rate(3.6e12) == "3.6 Tb/s"
    assert [units.format_size(size) for size in (2**26, 256e6, 1234567)] == ["64 MiB", "256 MB", "1.235 MB"]
