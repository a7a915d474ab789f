"""Files, the monitor and replay agree on what a reading is."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgeshm.files import read_files
from edgeshm.monitor import Monitor
from edgeshm.monitor.replay import replay
from edgeshm.readings.time import DAY, MINUTE, format_time
from edgeshm.site import Site
from edgeshm_train.simulation import START
from logger_files import save
from monitor_rig import feed, limited

LIMIT = {"level": 3, "above": 100, "below": -100}


def kinds(events):
    return [(event.kind, event.state) for event in events]


@pytest.mark.parametrize("code", [-9999, -999.9, 7999, -6999, 99999, -1e6, 32767, 3.4e38])
def test_an_error_code_neither_raises_nor_clears_a_limit(code):
    assert kinds(feed(limited(LIMIT), [5, code, 5])) == [("sensor", "raised")]
    one_sided = {"level": 3, "above" if code < 0 else "below": 0}
    past = 5 if code < 0 else -5
    assert kinds(feed(limited(one_sided), [past, code, past])) == [("limit", "raised"), ("sensor", "raised")]


@pytest.mark.parametrize("values", [[5, 9999], [5, 999], [-950, -999]])
def test_a_value_that_may_be_real_is_checked_against_limits(values):
    assert kinds(feed(limited({"level": 3, "above": 990, "below": -990}), values)) == [("limit", "raised")]


def test_the_sites_own_codes_replace_the_usual_ones():
    site = Site.model_validate({"files": {"missing": [-555]}, "channels": {"S1": {"limits": [LIMIT]}}})
    assert kinds(feed(Monitor(site), [5, -555, 5, -9999])) == [("sensor", "raised"), ("limit", "raised")]


def test_a_code_is_found_before_a_declared_offset():
    monitor = limited(LIMIT, offsets=[{"time": "2025-01-01", "offset": 7}])
    assert kinds(feed(monitor, [5, -9999, 5])) == [("sensor", "raised")]


def test_repeated_codes_raise_one_alarm_which_ends_a_day_after_the_last():
    events = feed(limited(LIMIT), [5, -9999, 5, -9999] + [5] * 150)
    assert [(event.state, event.time) for event in events] == [
        ("raised", START + 10 * MINUTE),
        ("cleared", START + 30 * MINUTE + DAY),
    ]


def test_an_impossible_temperature_does_not_clear_a_limit():
    monitor = Monitor(Site.model_validate({"channels": {"T": {"unit": "°C", "limits": [{"above": 40}]}}}))
    assert [(event.state, event.value) for event in feed(monitor, [45, -273.15, 45, 20])] == [
        ("raised", 45),
        ("cleared", 20),
    ]


@given(st.lists(st.sampled_from([5, 150, -9999, -950, -999, 7999, 2500]), min_size=3, max_size=30), st.integers(0, 30))
def test_a_replayed_file_gives_the_events_of_a_restarted_monitor_fed_one_by_one(tmp_path_factory, values, restart):
    values = [5, *values]
    site = Site.model_validate({"channels": {"S1": {"limits": [LIMIT], "valid": [-2000, 2000]}, "S2": {}}})
    times = START + 10 * MINUTE * np.arange(len(values))
    monitor, live = Monitor(site), []
    for row, (time, value) in enumerate(zip(times, values, strict=True)):
        monitor = Monitor(site, snapshot=monitor.snapshot()) if row == restart else monitor
        live += monitor.read([time], [0], [value]) + monitor.read([time], [1], [1])
    lines = [f"{format_time(time, None)},{value},1" for time, value in zip(times, values, strict=True)]
    table = read_files([save(tmp_path_factory.mktemp("codes"), ["time,S1,S2", *lines])], site, raw=True)
    assert list(replay(site, None, None, table)) == live


def test_a_file_with_its_newest_row_first_has_the_same_codes(tmp_path):
    values = [-950, -999, 5, -999, -950]
    lines = [f"{format_time(START + row * MINUTE, None)},{value}" for row, value in enumerate(values)]
    table = read_files([save(tmp_path, ["time,S1", *lines[::-1]])], Site())
    np.testing.assert_array_equal(table.values[:, 0], [-950, -999, 5, np.nan, -950])
