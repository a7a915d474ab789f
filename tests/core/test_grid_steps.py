"""Invariant 4: the grid, for a whole table and as readings stream in."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgeshm.detect import Steps
from edgeshm.errors import InputError
from edgeshm.monitor import Monitor
from edgeshm.monitor.intake import Intake
from edgeshm.readings import Channel, Table
from edgeshm.readings.grid import choose_grid, to_grid
from edgeshm.readings.time import DAY, HOUR, MINUTE, SECOND
from edgeshm_train.simulation import START
from monitor_rig import long_form, raised, site_with

STEP = 10 * MINUTE
SITE = site_with({"a": {}, "b": {}})
CHANNELS = (Channel("a"), Channel("b"))


def table_every(interval, count, seed=0):
    values = np.random.default_rng(seed).normal(size=(count, 2))
    return Table(START + interval * np.arange(count), values, CHANNELS)


def streamed(times, columns, values):
    intake = Intake(SITE, None)
    pieces = [*intake.read(times, columns, values), *intake.finish()]
    return {p.first + i: row for p in pieces if isinstance(p, Steps) for i, row in enumerate(p.rows)}


def row(monitor, time):
    return monitor.read([time, time], [0, 1], [1, 1])


@pytest.mark.parametrize(
    ("interval", "step"), [(SECOND, STEP), (5 * MINUTE, 5 * MINUTE), (HOUR, HOUR), (70 * MINUTE, 72 * MINUTE)]
)
def test_the_step_follows_the_data(interval, step):
    assert choose_grid(table_every(interval, 50)).step == step


def test_a_step_holds_the_readings_up_to_a_little_after_its_time():
    times = START + np.array([0, STEP + MINUTE, STEP + MINUTE + 1, 2 * STEP, 4 * STEP])
    table = Table(times, np.arange(5.0)[:, None], CHANNELS[:1])
    np.testing.assert_array_equal(to_grid(table, choose_grid(table, STEP)).values[:, 0], [0, 1, 2.5, np.nan, 4])


def test_a_grid_too_large_to_hold_is_refused():
    table = Table(np.array([0, SECOND, START]), np.ones((3, 2)), CHANNELS)
    with pytest.raises(InputError, match="too many"):
        to_grid(table, choose_grid(table, SECOND))


@given(st.sampled_from([2 * MINUTE, 5 * MINUTE, STEP, HOUR]), st.integers(0, 99), st.floats(0, 0.2))
def test_streamed_steps_equal_the_grid_of_the_table(interval, seed, missing):
    table = table_every(interval, 200, seed)
    # The first channel loses readings: a step never waits for a channel that has been silent for hours.
    table.values[np.random.default_rng(seed).random(200) < missing, 0] = np.nan
    grid = Intake(SITE, None).grid
    whole, steps = to_grid(table, grid), streamed(*long_form(table))
    rows = [steps.get(grid.number_at(time), [np.nan] * 2) for time in whole.times]
    np.testing.assert_allclose(rows, whole.values, atol=1e-12)


def test_shuffled_and_repeated_readings_count_once():
    times = START + np.array([0, 300, 100, 300, 200, 100, 600]) * SECOND
    steps = streamed(times, np.zeros(7, int), np.array([0, 3, 1, 3, 2, 1, 10.0]))
    assert steps[START // STEP + 1][0] == 4


def test_a_step_waits_for_every_live_channel_but_only_for_the_grace():
    monitor = Monitor(SITE)
    row(monitor, START)
    monitor.read([START + STEP], [0], [1])
    assert monitor.origin == START
    monitor.read([START + STEP], [1], [1])
    assert monitor.origin == START + STEP
    monitor.read([START + 2 * STEP, START + 3 * STEP], [0, 0], [1, 1])
    assert monitor.origin == START + 2 * STEP


def test_a_jump_counts_once_a_later_reading_confirms_it():
    monitor = Monitor(SITE)
    row(monitor, START)
    row(monitor, START + 9 * DAY)
    assert monitor.origin == START
    row(monitor, START + 9 * DAY + STEP)
    assert monitor.origin == START + 9 * DAY + STEP


@pytest.mark.parametrize("wild", [0, START + 74 * 365 * DAY])
def test_a_wild_first_stamp_is_outvoted(wild):
    monitor = Monitor(SITE)
    for time in (wild, START, START + STEP, START + 2 * STEP):
        row(monitor, time)
    assert monitor.origin == START + 2 * STEP


def test_time_goes_back_only_when_nothing_newer_has_come_for_hours():
    monitor, events = Monitor(SITE), []
    row(monitor, START + 30 * DAY)
    for number in range(30):
        events += row(monitor, START + number * STEP)
    assert monitor.time == START + 30 * DAY
    for number in range(30, 60):
        events += row(monitor, START + number * STEP) + monitor.tick(STEP)
    assert monitor.origin == START + 59 * STEP
    assert [event.channel for event in raised(events, "system")] == ["reading time"]
