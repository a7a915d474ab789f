"""The level of a movement follows its size, however it comes. All readings are simulated."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from detector_rig import CUT, DAMAGE, NAME, ONSET, ONSET_TIME, SITE, TABLE, changed, events_of
from edgeshm.alarms import Command
from edgeshm.errors import InputError
from edgeshm.monitor import Monitor
from edgeshm.readings.time import DAY, HOUR, MINUTE
from edgeshm.site import Site, validated
from edgeshm_train.simulation import START, simulate
from monitor_rig import long_form, raised, site_with

FINE = simulate(days=34, targets=3, seed=4)
YEARS = simulate(days=30 + 500, targets=3, step=2 * HOUR, seed=6, seasons=True)
MONTH_ROWS = 30 * 12


def swing_of(model):
    return float(model.manifest.detectors.swing[0])


def pages(events):
    return [event for event in raised(events, *DAMAGE) if event.level > 1]


@pytest.mark.parametrize(("swings", "level"), [(2.4, 1), (-3.6, 2), (8, 2), (12, 3), (350, 3), (-5000, 3)])
def test_a_step_is_one_alarm_at_the_level_of_its_size(fitted, swings, level):
    (event,) = raised(events_of(fitted, changed(fitted, [0], swings, days=25)), *DAMAGE)
    assert (event.channel, event.kind, event.level) == (NAME, "shift", level)
    assert event.time - ONSET_TIME <= (10 if level > 1 else 20) * HOUR
    assert event.evidence["change"] == pytest.approx(swings * swing_of(fitted), rel=0.1)
    assert event.evidence["cause"] == ("sensor" if abs(swings) > 100 else "structure")


@settings(max_examples=12, phases=[Phase.generate])
@given(
    minute=st.integers(0, 143),
    zone=st.sampled_from([(None, 0), ("+08:00", 480), ("+05:45", 345), ("-03:30", -210)]),
    case=st.sampled_from([(2, 1), (5, 2), (-20, 3)]),
)
def test_no_result_hangs_on_the_minute_of_onset_or_the_time_zone(fit, minute, zone, case):
    table = replace(FINE, times=FINE.times - zone[1] * MINUTE, values=FINE.values.copy(), zone=zone[0])
    model, onset = fit(table, cut=28 * 144), 30 * 144 + minute
    table.values[onset:, 0] += case[0] * swing_of(model)
    (event,) = raised(events_of(model, table), *DAMAGE)
    assert (event.channel, event.kind, event.level) == (NAME, "shift", case[1])
    assert event.time - table.times[onset] <= (8 if case[1] > 1 else 20) * HOUR


@pytest.mark.parametrize("fault", ["jitter", "spikes", "stuck"])
def test_a_step_on_a_faulty_gauge_pages_and_says_that_it_may_be_the_sensor(fitted, fault):
    table, random, swing = changed(fitted, [0], 6), np.random.default_rng(0), swing_of(fitted)
    after = table.values[ONSET - 24 * (fault == "spikes") :, 0]
    noise = {"jitter": random.normal(0, 1, len(after)), "spikes": 20 * (np.arange(len(after)) % 5 == 1)}
    after[:] = after + swing * noise[fault] if fault in noise else after[0]
    (event,) = pages(events_of(fitted, table))
    assert event.time - ONSET_TIME <= DAY
    assert (event.evidence["cause"], "cannot be ruled out" in event.message) == ("sensor", True)


def test_a_gauge_that_sticks_through_a_season_and_comes_back_does_not_page(fit):
    table = replace(YEARS, values=YEARS.values.copy()).rows(stop=12 * 250)
    table.values[MONTH_ROWS + 20 : 12 * 140, 0] = table.values[MONTH_ROWS + 20, 0]
    assert not pages(events_of(fit(table, cut=MONTH_ROWS), table))


@pytest.mark.parametrize("days", [2, 9, 30])
@pytest.mark.parametrize("columns", [[0], slice(None)])
def test_a_step_during_an_outage_pages_when_readings_return(fitted, days, columns):
    table = changed(fitted, [0], 5, days=days + 3)
    table.values[ONSET : ONSET + 24 * days, columns] = np.nan
    (event,) = pages(events_of(fitted, table))
    assert event.time - ONSET_TIME - days * DAY <= 12 * HOUR
    assert "while it gave no readings" in event.message


def test_a_gauge_that_is_read_four_times_a_day_among_faster_ones_pages(fit):
    table = replace(TABLE, values=TABLE.values.copy())
    table.values[np.arange(len(table.times)) % 6 > 0, 0] = np.nan
    model = fit(table)
    (event,) = raised(events_of(model, changed(model, [0], 7, table=table, days=30)), *DAMAGE)
    assert (event.level, event.time - ONSET_TIME <= DAY) == (2, True)


@pytest.mark.parametrize("hours", [1, 3])
def test_a_burst_that_does_not_last_does_not_page(fitted, hours):
    table = changed(fitted, [], 0)
    table.values[ONSET : ONSET + hours, 0] += 40 * swing_of(fitted)
    assert not pages(events_of(fitted, table))


@pytest.mark.parametrize("advisory", [0.8, -0.8, -2.5])
def test_a_standing_advisory_hides_no_page(fitted, advisory):
    table = changed(fitted, [0], 5, table=changed(fitted, [0], advisory, days=20), onset=ONSET + 96, days=12)
    events = raised(events_of(fitted, table), *DAMAGE)
    assert [event.level for event in events] == [1, 2]
    assert events[1].time - TABLE.times[ONSET + 96] <= 8 * HOUR


def test_a_growing_movement_is_one_alarm_that_is_raised_again_as_it_grows(fitted):
    events = raised(events_of(fitted, changed(fitted, [0], 14, rise=20, days=40)), *DAMAGE)
    levels = [event.level for event in events]
    assert len({(event.channel, event.kind, event.group) for event in events}) == 1
    assert (levels == sorted(levels), set(levels), len(levels) <= 5) == (True, {1, 2, 3}, True)
    assert events[levels.index(2)].time - ONSET_TIME <= 7 * DAY


def test_a_movement_that_grows_fast_is_urgent(fitted):
    events = raised(events_of(fitted, changed(fitted, [0], 8, rise=1.5)), *DAMAGE)
    assert (events[-1].level, events[-1].evidence["swings"] < 9) == (3, True)


def test_a_page_clears_only_when_the_gauge_is_back(fitted):
    half_back = changed(fitted, [0], -4, table=changed(fitted, [0], 8, days=40), onset=ONSET + 120, days=40)
    back = changed(fitted, [0], -4, table=half_back, onset=ONSET + 480, days=40)
    events = [event for event in events_of(fitted, back) if event.kind in DAMAGE]
    assert [(event.state, event.level) for event in events] == [("raised", 2), ("cleared", 2)]
    assert 0 < events[1].time - TABLE.times[ONSET + 480] <= DAY


def test_a_gauge_that_swings_to_the_other_side_pages_again_and_clears_where_it_began(fitted):
    table = changed(fitted, [0], -11, table=changed(fitted, [0], 5, days=40), onset=ONSET + 120, days=40)
    table = changed(fitted, [0], 6, table=table, onset=ONSET + 300, days=30)
    events = [event for event in events_of(fitted, table) if event.kind in DAMAGE]
    assert [event.state for event in events] == ["raised", "raised", "cleared"]
    assert events[1].evidence["total"] == pytest.approx(-6 * swing_of(fitted), rel=0.1)
    assert events[2].time > TABLE.times[ONSET + 300]


def test_a_shelf_does_not_cover_a_further_large_step(fitted):
    table = changed(fitted, [0], 4, table=changed(fitted, [0], 4, days=20), onset=ONSET + 120, days=8)
    monitor = Monitor(SITE, fitted)
    monitor.read(*long_form(table.rows(CUT, ONSET + 48)))
    monitor.command(Command("shelve", NAME, who="engineer", why="inspection booked", duration=30 * DAY))
    (event,) = raised(monitor.read(*long_form(table.rows(start=ONSET + 48))), *DAMAGE)
    assert event.evidence["total"] == pytest.approx(8 * swing_of(fitted), rel=0.1)


def test_gauges_that_creep_together_are_one_group(fitted):
    table = changed(fitted, [1], 3, rise=8, table=changed(fitted, [0], 6, rise=8, days=12), days=12)
    events = raised(events_of(fitted, table), *DAMAGE)
    assert ({event.channel for event in events}, len({event.group for event in events})) == (set(TABLE.names[:2]), 1)


@pytest.mark.parametrize(("swings", "levels"), [(0.7, []), (1.1, [1]), (1.8, [2]), (2.8, [3])])
def test_the_engineer_can_give_the_sizes_in_units(fitted, swings, levels):
    sizes = dict(
        zip(("ignore_under", "page_over", "urgent_over"), np.array([0.9, 1.3, 2.3]) * swing_of(fitted), strict=True)
    )
    events = raised(events_of(fitted, changed(fitted, [0], swings), site_with({"strain-*": sizes})), *DAMAGE)
    assert [event.level for event in events[-1:]] == levels


def test_sizes_out_of_order_are_refused():
    with pytest.raises(InputError, match="must rise"):
        validated(Site, {"channels": {"a": {"ignore_under": 2, "page_over": 1}}}, "site.toml")


def test_a_page_says_where_how_much_how_near_the_limit_and_what_to_do(fitted):
    table = changed(fitted, [0], 5)
    limit = round(float(table.values[:, 0].max()) + 100)
    place = {"label": "Midspan strain", "location": "girder 2", "action": "Close the slow lane."}
    (event,) = pages(events_of(fitted, table, site_with({NAME: place | {"limits": [{"level": 3, "above": limit}]}})))
    assert event.message.startswith(f"Midspan strain, girder 2: {NAME} has moved by +")
    assert f"It is {limit - event.value:.3g} με from its level 3 limit of {limit} με" in event.message
    assert all(words in event.message for words in ("peak change", "Likeliest cause: the structure, because"))
    assert event.message.endswith("Action: Close the slow lane.")
    assert event.evidence["peak"] >= event.evidence["change"]


@pytest.mark.parametrize(("gain", "word"), [(3.5, "grown"), (0.2, "shrunk")])
def test_a_changed_daily_cycle_is_one_advisory_of_its_own(fitted, gain, word):
    table = replace(TABLE, values=TABLE.values.copy())
    cycle = table.values[:, 0] - np.convolve(np.pad(table.values[:, 0], 12, "edge"), np.ones(25) / 25, "valid")
    table.values[:, 0] += (gain - 1) * cycle * np.clip((np.arange(len(cycle)) - ONSET) / 240, 0, 1)
    (event,) = raised(events_of(fitted, table), *DAMAGE)
    assert (event.level, event.rule, word in event.message) == (1, "daily cycle", True)


@pytest.fixture(scope="module")
def month(fit):
    return fit(YEARS, cut=MONTH_ROWS)


def creeping(model, swings_a_year, stop=None):
    table = replace(YEARS, values=YEARS.values.copy())
    table.values[:, 0] += swings_a_year * swing_of(model) * (table.times - START - 30 * DAY).clip(0) / (365 * DAY)
    return table.rows(stop=stop)


def test_seasons_do_not_page_and_creep_does(month):
    events = raised(events_of(month, creeping(month, 5)), *DAMAGE)
    assert {event.channel for event in pages(events)} == {NAME}
    assert pages(events)[0].time - START <= 395 * DAY
    assert "a month" in pages(events)[0].message


def test_the_expected_values_learn_the_seasons_and_not_the_creep(month):
    table, expected = creeping(month, 5), []
    Monitor(SITE, month, expected=expected).read(*long_form(table.rows(start=MONTH_ROWS)))
    errors = np.array([hour.values for hour in expected[-240:]]) - YEARS.values[-241:-1, :3]
    assert (np.abs(errors.mean(axis=0)) < 0.8 * month.manifest.detectors.swing[:3]).all()


def test_a_trend_that_will_soon_reach_a_limit_pages(month):
    table = creeping(month, 2.4)
    limit = float(table.values[12 * 400 :, 0].max())
    site = site_with({NAME: {"page_over": 100 * swing_of(month), "limits": [{"level": 3, "above": limit}]}})
    assert not pages(events_of(month, table, site_with({NAME: {"page_over": 100 * swing_of(month)}})))
    first, *_ = pages(events_of(month, table, site))
    assert (first.evidence["test"], "its level 3 limit" in first.message) == ("trend", True)


def test_a_new_model_keeps_the_first_baseline(fit, month):
    table, cut = creeping(month, 4, stop=12 * 420), 12 * 300
    monitor = Monitor(SITE, month)
    before = monitor.read(*long_form(table.rows(MONTH_ROWS, cut)))
    monitor = Monitor(SITE, fit(table.rows(start=cut - MONTH_ROWS), cut=MONTH_ROWS), snapshot=monitor.snapshot())
    assert not pages(before) + monitor.resume()
    (event,) = pages(monitor.read(*long_form(table.rows(start=cut))))
    assert event.evidence["since"].startswith("2025-04-30")
    assert (event.level, 3 < abs(event.evidence["change"]) / swing_of(month) < 5) == (2, True)


def test_the_daily_means_outlive_a_start_with_no_model(month):
    monitor = Monitor(SITE, month)
    monitor.read(*long_form(YEARS.rows(MONTH_ROWS, 12 * 60)))
    again = Monitor(SITE, month, snapshot=Monitor(SITE, None, snapshot=monitor.snapshot()).snapshot())
    np.testing.assert_array_equal(again.state().days.means, monitor.state().days.means)
    assert len(again.state().days.ends) >= 59


@pytest.mark.parametrize("swap", [False, True])
def test_an_accepted_movement_is_not_raised_again(fit, fitted, swap):
    table, monitor = changed(fitted, [0], 6, days=40), Monitor(SITE, fitted)
    monitor.read(*long_form(table.rows(CUT, ONSET + 20)))
    monitor.command(Command("accept", NAME, who="engineer", why="bearing replaced"))
    monitor = Monitor(SITE, fit(TABLE, cut=CUT - 24) if swap else fitted, snapshot=monitor.snapshot())
    assert not raised(monitor.read(*long_form(table.rows(start=ONSET + 20))), *DAMAGE)


def damage_events(model, table):
    return [(event.state, event.level) for event in events_of(model, table) if event.kind in DAMAGE]


@pytest.mark.parametrize("days", [12, 20])
def test_a_step_in_a_long_outage_is_never_cleared_while_it_lasts(fitted, days):
    table = changed(fitted, [0], 6, days=43, onset=ONSET + 24)
    table.values[ONSET : ONSET + 24 * days] = np.nan
    assert damage_events(fitted, table) == [("raised", 2)]


def test_a_page_stands_while_what_is_left_would_page(fitted):
    table = changed(fitted, [0], -25, table=changed(fitted, [0], 30, days=40), onset=ONSET + 72, days=40)
    assert damage_events(fitted, table) == [("raised", 3)]


def test_a_step_at_the_edge_of_level_3_pages_once(fitted):
    assert len(damage_events(fitted, changed(fitted, [0], 10, days=43))) == 1


def test_a_step_just_after_an_accept_is_raised_and_stands(fitted):
    table = changed(fitted, [0], 5, table=changed(fitted, [0], 6, days=40), onset=ONSET + 60, days=40)
    monitor = Monitor(SITE, fitted)
    monitor.read(*long_form(table.rows(CUT, ONSET + 48)))
    monitor.command(Command("accept", NAME, who="engineer", why="bearing replaced"))
    later = [event for event in monitor.read(*long_form(table.rows(start=ONSET + 48))) if event.kind in DAMAGE]
    assert [(event.state, event.level) for event in later] == [("raised", 2)]


@pytest.mark.parametrize(("swings", "days"), [(5, 14), (-6, 30)])
def test_a_movement_of_some_weeks_pages_and_stands(fitted, swings, days):
    events = damage_events(fitted, changed(fitted, [0], swings, rise=days, days=43))
    assert (events[-1], {state for state, _ in events}) == (("raised", 2), {"raised"})


def test_a_gauge_that_is_read_daily_among_faster_ones_pages_for_a_slow_movement(fit):
    table = replace(TABLE, values=TABLE.values.copy())
    table.values[np.arange(len(table.times)) % 24 != 9, 0] = np.nan
    model = fit(table)
    assert not pages(events_of(model, table))
    assert pages(events_of(model, changed(model, [0], 12, rise=10, table=table, days=14)))


def test_a_gauge_that_moves_far_more_each_day_in_summer_does_not_page(fit):
    start = START + 270 * DAY
    table = simulate(days=250, targets=8, step=HOUR, seed=1017, faults=True, seasons=True, start=start)
    assert not pages(events_of(fit(table, cut=30 * 24), table))
