from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from statsmodels.tsa.arima.model import ARIMA

from edgeshm.forecast.cleaning import FILLED, GOOD, MASKED, ORDER, REPAIRED, Cleaner
from edgeshm.model.manifest import CleaningFit
from edgeshm.readings.grid import choose_grid
from edgeshm_train.cleaning import fit_cleaning
from edgeshm_train.simulation import simulate

BRIDGE = simulate(days=20, targets=2, drivers=1, seed=3)
GRID = choose_grid(BRIDGE)
FIT = fit_cleaning(BRIDGE, GRID)


def clean(rows):
    return Cleaner(FIT).run(rows)


def troubled(seed, count=240):
    """Spikes, gaps and steps, close enough together to run into each other."""
    chance = np.random.default_rng(seed)
    rows = BRIDGE.values[:count].copy()
    rows += 8 * FIT.tolerance * np.cumsum(chance.random(rows.shape) < 0.02, axis=0)
    rows += 8 * FIT.tolerance * chance.normal(size=rows.shape) * (chance.random(rows.shape) < 0.08)
    for start in chance.integers(0, count, 20):
        rows[start : start + chance.choice([1, 2, 12]), chance.integers(3)] = np.nan
    return rows


def test_sound_readings_are_left_alone():
    unseen = simulate(days=40, targets=2, drivers=1, seed=3)
    cleaned, flags = Cleaner(fit_cleaning(unseen.rows(stop=2000), GRID)).run(unseen.values)
    assert np.mean(flags != GOOD) < 0.001
    assert np.array_equal(cleaned[flags == GOOD], unseen.values[flags == GOOD])


@pytest.mark.parametrize("width", [1, 2])
def test_a_spike_is_repaired_and_nothing_else(width):
    rows = BRIDGE.values[:300].copy()
    rows[100 : 100 + width, 0] += 5 * FIT.tolerance[0]
    cleaned, flags = clean(rows)
    assert np.argwhere(flags != GOOD).tolist() == [[100 + step, 0] for step in range(width)]
    assert flags[100, 0] == REPAIRED
    assert np.abs(cleaned - BRIDGE.values[:300]).max() < FIT.tolerance[0]


def test_spikes_in_training_do_not_blunt_the_cleaner():
    spiked = BRIDGE.values + 50 * FIT.tolerance * (np.random.default_rng(0).random(BRIDGE.values.shape) < 0.02)
    assert np.all(fit_cleaning(replace(BRIDGE, values=spiked), GRID).tolerance < 2 * FIT.tolerance)


def test_the_first_hour_of_a_gap_is_filled_and_the_rest_masked():
    rows = BRIDGE.values[:300].copy()
    rows[100:130, 1], rows[200, 1] = np.nan, np.inf
    cleaned, flags = clean(rows)
    assert flags[99:131, 1].tolist() == [GOOD] + [FILLED] * 6 + [MASKED] * 24 + [GOOD]
    assert flags[200, 1] == FILLED
    assert np.array_equal(np.isfinite(cleaned), flags != MASKED)


def test_fills_are_the_forecasts_of_statsmodels():
    rows = BRIDGE.values[:306].copy()
    rows[300:] = np.nan
    for column, cleaned in enumerate(clean(rows)[0].T):
        oracle = ARIMA(rows[:300, column], order=(ORDER, 1, 0)).filter([*FIT.coefficients[:, column], 1.0])
        assert cleaned[300:] == pytest.approx(oracle.forecast(6), abs=1e-6)


def test_the_fit_agrees_with_maximum_likelihood():
    oracle = ARIMA(BRIDGE.values[:, 2], order=(ORDER, 1, 0)).fit()
    assert FIT.coefficients[:, 2] == pytest.approx(oracle.arparams, abs=0.03)


@given(st.integers(10, 200), st.floats(-1e6, 1e6))
def test_a_lasting_step_is_never_repaired_away(start, size):
    rows = BRIDGE.values[:240].copy()
    rows[start:] += size
    assert np.array_equal(clean(rows)[0][start + 2 :], rows[start + 2 :])


@given(st.integers(0, 1000), st.integers(1, 239))
def test_later_readings_change_nothing_earlier(seed, cut):
    rows = troubled(seed)
    changed = np.vstack([rows[:cut], troubled(seed + 1)[cut:]])
    assert np.array_equal(clean(rows)[0][:cut], clean(changed)[0][:cut], equal_nan=True)


@given(st.integers(0, 1000), st.lists(st.integers(0, 240), max_size=6) | st.just(range(240)))
def test_batching_and_restarts_change_nothing(seed, cuts):
    rows, cleaner, parts = troubled(seed), Cleaner(FIT), []
    for batch in np.split(rows, sorted(cuts)):
        parts.append(cleaner.run(batch))
        state, cleaner = cleaner.state(), Cleaner(FIT)
        cleaner.restore(state)
    for whole, pieces in zip(clean(rows), zip(*parts, strict=True), strict=True):
        assert np.array_equal(whole, np.vstack(pieces), equal_nan=True)


@given(st.integers(0, 1000), st.integers(1, 100))
def test_a_late_start_comes_to_the_same_output(seed, start):
    rows = troubled(seed)
    assert np.array_equal(clean(rows)[0][-40:], clean(rows[start:])[0][-40:], equal_nan=True)


@pytest.mark.filterwarnings("error")
def test_constant_empty_and_straight_channels_pass_through_a_stored_fit():
    count = len(BRIDGE.times)
    values = np.column_stack([np.full(count, 4.0), np.full(count, np.nan), np.arange(count)])
    fit = CleaningFit.model_validate_json(fit_cleaning(replace(BRIDGE, values=values), GRID).model_dump_json())
    assert np.isfinite(fit.coefficients).all()
    values[50, 0] = 9
    assert np.array_equal(Cleaner(fit).run(values)[0], values, equal_nan=True)
