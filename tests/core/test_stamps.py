from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgeshm.errors import InputError
from edgeshm.readings.stamps import parse_time
from edgeshm.readings.time import HOUR, from_datetime
from logger_files import read, save

SPELLINGS = ["%Y%m%d%H%M%S", "%Y-%m-%dT%H:%M:%S", "%Y/%m/%d %H:%M:%S", "%d %b %Y %I:%M:%S %p", "%Y%m%dT%H%M%S"]


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("20260301", datetime(2026, 3, 1)),
        ("202603010830", datetime(2026, 3, 1, 8, 30)),
        ("20260301083000", datetime(2026, 3, 1, 8, 30)),
        ("20260301083000250", datetime(2026, 3, 1, 8, 30, 0, 250_000)),
        ("1772325000", datetime(2026, 3, 1, 8, 30)),
    ],
)
def test_digits_that_spell_a_date_are_on_the_sites_clock_and_an_epoch_is_utc(text, meant):
    assert parse_time(text, "+08:00") == from_datetime(meant, None) - 8 * HOUR


@pytest.mark.parametrize(
    "text", ["202603", "20261301", "20260230083000", "03/04/2026", "2026-02-30", "2026-03-01T25:00", ""]
)
def test_an_unclear_time_is_refused_with_an_example(text):
    with pytest.raises(InputError, match="Write it like"):
        parse_time(text, "UTC")


@given(st.datetimes(datetime(1990, 1, 1), datetime(2055, 1, 1)), st.sampled_from(SPELLINGS))
def test_an_option_and_a_file_read_a_time_alike(tmp_path_factory, moment, spelling):
    text, meant = moment.strftime(spelling), from_datetime(moment.replace(microsecond=0), None)
    table = read(save(tmp_path_factory.mktemp("stamp"), ["time,S1", f"{text},1.5"])).table
    assert (parse_time(text, None), table.times.tolist()) == (meant, [meant])


@given(st.text(max_size=30) | st.from_regex(r"[-+]?\d{1,20}(\.\d+)?", fullmatch=True))
def test_any_text_gives_a_time_or_a_clear_error(text):
    try:
        assert isinstance(parse_time(text, "Europe/Berlin"), int)
    except InputError as error:
        assert "Write it like" in str(error)
