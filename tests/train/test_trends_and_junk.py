"""Trends, and training on what the logger really gave. All readings are simulated."""

import json
import logging
from dataclasses import replace
from datetime import date

import numpy as np
import pytest
import tomllib
from hypothesis import given
from hypothesis import strategies as st

from edgeshm import api
from edgeshm.detect.trend_table import trends_of_table
from edgeshm.errors import InputError
from edgeshm.files import between
from edgeshm.files.screening import offset_lines, screened
from edgeshm.files.writing import write_table
from edgeshm.readings.days import DailyMeans
from edgeshm.readings.grid import choose_grid
from edgeshm.readings.swing import daily_swing
from edgeshm.readings.time import DAY, HOUR, format_time
from edgeshm.site import Site
from edgeshm_train.simulation import START, simulate
from edgeshm_train.training import train

SITE = Site.model_validate({"train": {"model": "seasonal"}})
MONTH = simulate(days=40, targets=3, step=HOUR, seed=7)
YEAR = simulate(days=365, targets=4, step=HOUR, seed=8, seasons=True, faults=True)
SWING, NAME = daily_swing(MONTH.values, 24), MONTH.names[0]


def copy_of(table):
    return replace(table, values=table.values.copy())


def creeping(table, swings_a_month):
    table, swing = copy_of(table), daily_swing(table.values, 24)[0]
    table.values[:, 0] += swings_a_month * swing * (table.times - START) / (30.44 * DAY)
    return table, swings_a_month * swing


def screen(table, site=SITE):
    gridded, found = screened(table, site, choose_grid(table))
    return found.without_steps(gridded), found


@given(st.integers(0, 50))
def test_a_healthy_record_is_left_as_it_is(seed):
    table = simulate(days=30, targets=4, step=HOUR, seed=seed, faults=seed % 2)
    joined, found = screen(table)
    assert not found.steps + found.junk
    np.testing.assert_array_equal(joined.values, table.values)


@given(st.integers(30, len(MONTH.times) - 30), st.sampled_from([-800, -8, 12, 500]))
def test_a_re_zeroing_is_found_and_its_proposed_offset_removes_it(row, swings):
    table = copy_of(MONTH)
    table.values[:row, 0] += swings * SWING[0]
    joined, found = screen(table)
    assert [(step.channel, step.time) for step in found.steps] == [(NAME, table.times[row])]
    np.testing.assert_allclose(joined.values, MONTH.values, atol=0.5 * SWING[0])
    declared = Site.model_validate(tomllib.loads("\n".join(offset_lines(found, SITE, None))))
    assert not screen(table, declared)[1].steps


JUNK = {
    "zeros": lambda readings, random: 0 * readings + 1e4,
    "wild": lambda readings, random: random.uniform(1e3, 1e6, len(readings)),
    "raw counts": lambda readings, random: 1e5 + 40 * readings,
}


@pytest.mark.parametrize("rows", [slice(0, 5), slice(0, 200), slice(400, 410), slice(400, 470), slice(-60, None)])
@pytest.mark.parametrize("junk", JUNK)
@pytest.mark.parametrize("column", [0, 3])
def test_junk_is_kept_out_and_the_rest_is_not_changed(junk, rows, column):
    table, expected = copy_of(MONTH), MONTH.values.copy()
    table.values[rows, column] = JUNK[junk](table.values[rows, column], np.random.default_rng(0))
    expected[rows, column] = np.nan
    joined, found = screen(table)
    assert {one.channel for one in found.junk} == {table.names[column]}
    np.testing.assert_array_equal(joined.values, expected)


def test_excluded_spans_and_from_leave_readings_out():
    start, end = (format_time(MONTH.times[row], None) for row in (100, 148))
    site = Site.model_validate(
        {"exclude": [{"start": start, "end": end, "channels": "strain-*"}, {"end": "2025-04-02"}]}
    )
    gaps = np.isnan(screen(MONTH, site)[0].values)
    assert (gaps.sum(axis=0).tolist(), gaps[100:148, 0].all()) == ([72, 24, 24, 24, 24], True)
    assert between(MONTH, start, end).times.tolist() == MONTH.times[100:149].tolist()
    with pytest.raises(InputError, match="nothing is left"):
        between(MONTH, end, start)
    with pytest.raises(InputError, match="must start before"):
        screen(MONTH, Site.model_validate({"exclude": [{"start": end, "end": start}]}))


def test_training_says_what_it_found_and_the_report_is_not_green(tmp_path, caplog):
    table, _ = creeping(MONTH, 4)
    table.values[:200, 1] += 500
    table.values[:90, 3] = 4500
    with caplog.at_level(logging.INFO):
        model = train(table, SITE, tmp_path / "model")
    report = (model.folder / "report.html").read_text()
    for words in (
        "was already moving",
        "stepped by -",
        "read about 4500",
        "offsets = [{ time = 2025-04-09T08:00:00",
    ):
        assert words in caplog.text
        assert words in report
    assert "clearly better" not in report
    assert np.nanmax(np.abs(model.history.values[:, 1] - MONTH.values[-22 * 24 :, 1])) == 0


def test_retraining_keeps_the_first_baseline_but_not_that_of_another_structure(tmp_path):
    first = train(YEAR.rows(stop=30 * 24), SITE, tmp_path / "model")
    later = train(YEAR.rows(100 * 24, 130 * 24), SITE, tmp_path / "model")
    assert set(later.days.baselines) == {first.manifest.detectors.end}
    assert len(later.days.ends) == 60
    other = replace(YEAR, values=YEAR.values * 30).rows(110 * 24, 140 * 24)
    other = train(other, SITE, tmp_path / "other", earlier=later.folder)
    assert set(other.days.baselines) == {other.manifest.detectors.end}


def test_a_trend_singles_out_the_gauge_that_creeps_and_dates_its_limit():
    table, rate = creeping(YEAR, -0.5)
    limit = float(np.nanmin(table.values[-72:, 0])) + 12 * rate
    site = Site.model_validate({"channels": {NAME: {"limits": [{"level": 2, "below": limit, "above": 1e4}]}}})
    first, *others = trends_of_table(table, site)
    assert (first.channel, first.verdict, first.limit_level) == (NAME, "moving", 2)
    assert first.low < rate < first.high < 0
    assert abs((date.fromisoformat(first.limit_date) - date(2027, 4, 1)).days) < 90
    assert {one.verdict for one in others} <= {"slight", "no clear trend"}


@pytest.mark.parametrize("drivers", [2, 0])
@pytest.mark.parametrize("days", [60, 150])
def test_part_of_a_year_is_not_taken_for_creep(days, drivers):
    trends = trends_of_table(YEAR.select(YEAR.channels[: 4 + drivers]).rows(stop=24 * days), SITE)
    assert {one.verdict for one in trends} == {"no clear trend"}


def test_a_step_counts_in_the_total_and_not_in_the_rate():
    table, swing = copy_of(YEAR), daily_swing(YEAR.values, 24)[0]
    table.values[4000:, 0] += 30 * swing
    (own,) = (one for one in trends_of_table(table, SITE) if one.channel == NAME)
    assert own.low < 0 < own.high
    assert (own.steps, own.total) == pytest.approx((30 * swing, 30 * swing), rel=0.05)


def test_the_command_and_the_api_agree(edgeshm, tmp_path):
    write_table(creeping(YEAR, 1)[0], path := tmp_path / "year.csv")
    assert f"Moving: {NAME}." in edgeshm("trend", path).stdout
    records = json.loads(edgeshm("trend", path, "--json").stdout)
    assert api.trend(api.read(path))["rate"].to_dict() == {one["channel"]: one["rate"] for one in records}
    assert "needs 14 whole days" in edgeshm("trend", path, "--until", "2025-04-08", expect=2).stderr
    assert "Give logger files" in edgeshm("trend", expect=2).stderr


def test_old_days_are_thinned_and_the_baseline_is_kept():
    years = simulate(days=3650, targets=1, drivers=0, step=DAY)
    first, rest = (DailyMeans.of(part, 1, {}, np.ones(1)) for part in (years.rows(stop=400), years.rows(start=400)))
    days = first.joined(rest)
    assert 730 < len(days.ends) < 1250
    assert set(years.times[[0, 399, -730]]) <= set(days.ends)


def test_a_dead_input_at_the_end_is_the_junk_and_not_the_weeks_before_it():
    table = copy_of(MONTH)
    table.values[-120:, 0] = 50 * SWING[0] + np.random.default_rng(0).normal(0, 0.005 * SWING[0], 120)
    (junk,) = screen(table)[1].junk
    assert (junk.start, junk.goes_on) == (table.times[-120], True)


@pytest.mark.parametrize("days", [3, 12, 20])
def test_a_re_zeroing_in_a_gap_is_a_step_and_no_creep(days):
    table, swing = copy_of(YEAR), daily_swing(YEAR.values, 24)[0]
    table.values[6000:, 0] += 20 * swing
    table.values[6000 : 6000 + 24 * days] = np.nan
    (own,) = (one for one in trends_of_table(table, SITE) if one.channel == NAME)
    assert (own.verdict, own.steps) == ("no clear trend", pytest.approx(20 * swing, rel=0.1))
