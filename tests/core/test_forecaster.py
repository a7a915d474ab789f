from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgeshm.forecast import Forecast, Forecaster
from edgeshm.inference import OnnxRunner
from edgeshm.model import GRAPH, open_model
from edgeshm.readings.time import MINUTE
from edgeshm.site import Site
from edgeshm_train.simulation import simulate

DAY = 48


@pytest.fixture(scope="module")
def model(model_folder):
    return open_model(model_folder)


@pytest.fixture(scope="module")
def start(model, bridge):
    """Makes a forecaster that has taken `rows`, which begin where the bridge's do."""
    runner = OnnxRunner(model.read(GRAPH), threads=1)

    def started(rows=(), model=model):
        forecaster = Forecaster(model, runner, Site())
        forecaster.advance(model.manifest.grid.number_at(bridge.times[0]), np.asarray(rows))
        return forecaster

    return started


def bands(forecaster):
    forecast = forecaster.forecast()
    return np.stack([forecast.lower, forecast.median, forecast.upper])


def swings(rows):
    return np.ptp(rows[-DAY:, :3], axis=0)


@settings(max_examples=8)
@given(cuts=st.lists(st.integers(20 * DAY, 29 * DAY), max_size=5, unique=True), restart=st.booleans())
def test_batches_restarts_repeats_and_other_forecasts_change_nothing(model, bridge, start, cuts, restart):
    first, forecaster, done = model.manifest.grid.number_at(bridge.times[0]), start(), 0
    for cut in [*sorted(cuts), len(bridge.times)]:
        repeated = max(done - 3, 0)
        forecaster.advance(first + repeated, bridge.values[repeated:cut])
        forecaster.forecast()
        if restart:
            state, forecaster = forecaster.state(), start()
            forecaster.restore(state)
        done = cut
    np.testing.assert_array_equal(bands(forecaster), bands(start(bridge.values)))


def test_skipped_steps_are_gaps(model, bridge, start):
    rows = bridge.values.copy()
    rows[20 * DAY : 27 * DAY] = np.nan
    skipping = start(rows[: 20 * DAY])
    skipping.advance(model.manifest.grid.number_at(bridge.times[27 * DAY]), rows[27 * DAY :])
    np.testing.assert_array_equal(bands(skipping), bands(start(rows)))


@settings(max_examples=15)
@given(seed=st.integers(0, 999), lost=st.floats(0, 0.99), wild=st.sampled_from([0, 1e6, 1e30, 1e300]))
def test_bands_are_finite_and_ordered_whatever_is_read(bridge, start, seed, lost, wild):
    random, rows = np.random.default_rng(seed), bridge.values[: 20 * DAY].copy()
    rows[random.random(rows.shape) < 0.02] += wild
    rows[:-1][random.random(rows[:-1].shape) < lost] = np.nan
    lower, median, upper = bands(start(rows))
    assert np.isfinite(median).all()
    assert (lower <= median).all()
    assert (median <= upper).all()


def test_a_dead_target_has_no_forecast_and_hardly_changes_the_others(bridge, start):
    rows = bridge.values[: 24 * DAY].copy()
    whole = bands(start(rows))[:, :, [0, 2]]
    rows[:, 1] = np.nan
    without = bands(start(rows))
    assert np.isnan(without[:, :, 1]).all()
    assert (np.abs(without[:, :, [0, 2]] - whole) < (whole[2] - whole[0]) / 4).all()


def test_it_forecasts_the_usual_day_from_one_reading(bridge, start):
    rows = bridge.values[: 25 * DAY].copy()
    coming = rows[-DAY:, :3].copy()
    rows[: -DAY - 1] = np.nan
    median = bands(start(rows[:-DAY]))[1]
    assert np.abs(median - coming).mean(0) / swings(coming) == pytest.approx(0, abs=0.4)


def test_a_gauge_far_from_zero_loses_no_precision(bridge, model, start):
    zeros, fit = np.array([3e7 * (channel.role == "target") for channel in bridge.channels]), model.manifest.detectors
    manifest = model.manifest.model_copy(update={"detectors": fit.model_copy(update={"centre": fit.centre + zeros})})
    far = start(bridge.values + zeros, replace(model, manifest=manifest))
    np.testing.assert_allclose(bands(far) - 3e7, bands(start(bridge.values)), atol=1e-3)


def test_an_undeclared_rezeroing_is_followed_within_hours(bridge, start):
    rows = bridge.values[: 26 * DAY].copy()
    plain, jump = bands(start(rows))[1], 50 * swings(rows)
    rows[-12:, :3] += jump
    assert np.abs(bands(start(rows))[1] - jump - plain).mean(0) / jump == pytest.approx(0, abs=0.05)


def test_bands_widen_when_they_have_been_missing(model, start):
    rows = simulate(days=36, targets=3, step=30 * MINUTE, seed=1).values
    fit = model.manifest.forecast
    narrow = fit.model_copy(update={"target_widths": fit.target_widths / 4})
    overconfident = replace(model, manifest=model.manifest.model_copy(update={"forecast": narrow}))
    forecaster = Forecaster(overconfident, OnnxRunner(model.read(GRAPH), threads=1), Site())
    forecaster.advance(model.manifest.grid.number_at(model.history.times[-1]) + 1 - 24 * DAY, rows)
    ratio = np.ptp(bands(forecaster), axis=0).mean(0) / np.ptp(bands(start(rows)), axis=0).mean(0)
    assert (ratio > 0.55).all()


def test_probabilities_agree_with_the_band():
    forecast = Forecast(0, 1, (), *np.array([[[1.0]], [[2.0]], [[5.0]]]))
    assert [forecast.probability_above(0, level)[0] for level in (1, 2, 5, 1e9)] == pytest.approx([0.95, 0.5, 0.05, 0])
