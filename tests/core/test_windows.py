import io
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from edgeshm.arrays import fill, mean, median
from edgeshm.errors import InputError
from edgeshm.forecast import Forecast, bands
from edgeshm.forecast.features import DAYS, describe, hourly, respond
from edgeshm.forecast.jumps import remove_jumps
from edgeshm.forecast.output import write_forecasts
from edgeshm.forecast.ring import Ring, RingSeries
from edgeshm.forecast.scoring import compare_with
from edgeshm.forecast.views import encode_sites
from edgeshm.forecast.weather import WeatherForecast, WeatherForecasts, from_arrays, parse_weather, to_arrays
from edgeshm.forecast.windows import Series
from edgeshm.readings import Channel
from edgeshm.readings.time import DAY, HOUR
from edgeshm_train.simulation import lag, simulate, wander
from edgeshm_train.views import fit_channel_view

gappy = arrays(float, (3, 7), elements=st.floats(-9, 9) | st.just(np.nan))


@given(gappy)
def test_mean_and_median_agree_with_numpy(values):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        np.testing.assert_allclose(mean(values), np.nanmean(values, 1), atol=1e-12)
        np.testing.assert_allclose(median(values, 0), np.nanmedian(values, 0), atol=1e-12)


def test_fill():
    np.testing.assert_array_equal(fill(np.array([np.nan, 1, np.nan, 3, np.nan])), [1, 1, 1, 3, 3])


def test_windows_reach_past_the_ends_into_gaps():
    series, column = Series(np.arange(4.0)[:, None], 0, 3), np.array([0])
    np.testing.assert_array_equal(series.past(np.array([1]), column, 3), [[np.nan, 0, 1]])
    np.testing.assert_array_equal(series.ahead(np.array([1]), column, 3), [[2, 3, np.nan]])


@pytest.mark.parametrize("per_day", [3, 20, 24, 80, 144])
def test_hourly_means_keep_the_days_mean(per_day):
    steps = np.random.default_rng(0).normal(size=(2, per_day)).astype(np.float32)
    np.testing.assert_allclose(hourly(steps, per_day).mean(2)[:, 0], steps.mean(1), atol=1e-5)


def test_a_trend_stays_out_of_the_daily_profile():
    hours = np.arange(24 * DAYS)
    cycle = np.sin(2 * np.pi * hours / 24)
    days = describe((100 + cycle + 0.1 * hours)[None], 24)
    np.testing.assert_allclose(days.profile[0], cycle[:24], atol=1e-3)
    assert days.change[0] == pytest.approx(2.4, rel=1e-3)


def test_the_response_recovers_a_lagged_gain():
    driver = wander(np.random.default_rng(0), 24 * DAYS + 24, 30)
    target = -3 * lag(driver, 6)
    driven, moved = (describe(one[None, :-24], 24) for one in (driver, target))
    course = driver[-24:] - driven.level - driven.profile[0]
    response = respond(moved, [driven], [course[None, None].astype(np.float32)])
    actual = target[-24:] - moved.level - moved.profile[0] - moved.departure[0, -1]
    assert np.abs(response.ahead[0, 0] - actual).mean() < 0.3 * np.abs(actual).mean()
    assert response.share[0] > 0.8


def test_yesterday_repeats_the_last_day_before_the_origin():
    actual = np.arange(12.0)[:, None]
    actual[3] = np.nan
    backtest = compare_with(actual, np.array([4]), np.zeros((1, 5, 1, 3)), 8 * HOUR)
    assert backtest.yesterday.ravel().tolist() == [2, 2, 4, 2, 2]
    assert backtest.actual.ravel().tolist() == [5, 6, 7, 8, 9]


def test_conformal_widths_hold_nine_in_ten():
    actual = np.random.default_rng(0).normal(0, 3, (4000, 2))
    quantiles = np.broadcast_to([-1.0, 0, 1], (*actual.shape, 3))
    widths = bands.conformal_widths(bands.tally(bands.needed_widths(quantiles, actual)))
    np.testing.assert_allclose(widths, 3 * 1.645, rtol=0.04)


def issue(hour, value, hours=48):
    return WeatherForecast(hour * HOUR, HOUR * np.arange(hour, hour + hours), np.full(hours, float(value)))


def test_an_origin_uses_the_newest_fresh_issue_that_covers_it():
    issues = WeatherForecasts([issue(10, 2), issue(0, 1), issue(12, 3, hours=5)], stale_after=12 * HOUR)
    outlook = issues.outlook(HOUR * np.array([-1, 9, 10, 13, 23]), 24)
    np.testing.assert_array_equal(outlook[:, 0, 5], [np.nan, 1, 2, 2, np.nan])


def test_issues_survive_storing():
    kept = from_arrays(to_arrays([issue(0, 1, 2), issue(6, 2, 3)]))
    assert [(one.issued, one.values.tolist()) for one in kept] == [(0, [1, 1]), (6 * HOUR, [2, 2, 2])]
    assert from_arrays(to_arrays([])) == []


junk = st.recursive(
    st.none() | st.floats() | st.integers() | st.text(max_size=4) | st.just("2026-01-01T00:00"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["issued", "times", "values"]), inner),
    max_leaves=8,
)


@given(junk)
def test_junk_weather_is_refused_cleanly(given_):
    try:
        parsed = parse_weather(given_, "UTC")
    except InputError:
        return
    assert np.isfinite(parsed.values).all()


def test_weather_times_are_sorted_and_zones_never_mixed():
    message = {"issued": "2026-01-01T00:00Z", "times": ["2026-01-01T09:00", 1767225600], "values": [2, 1]}
    parsed = parse_weather(message, "Asia/Shanghai")
    assert ((parsed.times - parsed.issued) // HOUR).tolist() == [0, 1]
    assert parsed.values.tolist() == [1, 2]
    with pytest.raises(InputError, match="timezone"):
        parse_weather(message, None)


def test_windows_from_a_ring_wrap_around_its_end():
    ring = Ring(5, np.array([100.0, -100.0]))
    ring.write(0, np.arange(10.0).reshape(5, 2))
    series = RingSeries(ring, first=-2, start=0)
    assert series.past(np.array([3, 2]), np.array([1, 0]), 3).tolist() == [[9, 1, 3], [6, 8, 0]]


def daily_cycle():
    return np.sin(2 * np.pi * np.arange(24 * DAYS) / 24) + np.random.default_rng(0).normal(0, 0.1, 24 * DAYS)


def without_jumps(window, is_target=True):
    return remove_jumps(window, np.array([is_target]), np.array([4.0]))[0]


def masked(readings):
    window = readings[None].copy()
    without_jumps(window)
    return np.flatnonzero(np.isnan(window[0]) & ~np.isnan(readings)).tolist()


@given(st.integers(30, 24 * DAYS - 25), st.integers(1, 20), st.sampled_from([-1e6, -30, 15, 700]))
def test_a_burst_is_masked_and_a_step_is_not(start, hours, size):
    burst, step = daily_cycle(), daily_cycle()
    burst[start : start + hours] += size
    step[start + hours :] += size
    assert masked(burst) == list(range(start, start + hours))
    assert masked(step) == []


@given(st.integers(1, 24 * DAYS - 3), st.integers(0, 30), st.sampled_from([-1e9, -30, 15, 700]))
def test_the_past_is_moved_to_the_level_after_a_step(start, silent, size):
    window = daily_cycle()[None]
    window[0, start:] += size
    window[0, max(start - silent, 1) : start] = np.nan
    after = window[0, start:].copy()
    without_jumps(window)
    np.testing.assert_array_equal(window[0, start:], after)
    assert np.nanmax(np.abs(window[0] - size - daily_cycle())) < 2.6


def test_a_gauge_that_slides_away_and_jumps_back_is_left_as_it_is_after_the_jump():
    readings = daily_cycle()
    readings[100:106] += 50
    readings[-12:-6] -= 5 * np.arange(6)
    window = readings[None].copy()
    without_jumps(window)
    np.testing.assert_array_equal(window[0, 106:], readings[106:])


@pytest.mark.parametrize(("has_failed", "hours", "doubt"), [(0, 4, -50), (1, 4, 50), (0, 25, 0), (1, 25, 0)])
def test_a_young_jump_leaves_the_other_level_in_doubt_through_gaps_and_an_outage(has_failed, hours, doubt):
    window = daily_cycle()[None]
    window[0, 100:106] += 50 * has_failed
    window[0, -60 - hours :] += 50
    window[0, -60:] = window[0, -80:-64] = np.nan
    assert without_jumps(window) == pytest.approx(doubt, abs=1.5)


def test_a_burst_is_found_in_the_first_day_after_a_long_outage():
    readings = daily_cycle()
    readings[:-30] = np.nan
    readings[-28:-22] += 50
    assert len(masked(readings)) == 6


def test_a_thermometer_that_steps_loses_its_past():
    window = daily_cycle()[None]
    window[0, 200:] = 1.8 * window[0, 200:] + 32
    without_jumps(window, is_target=False)
    assert np.flatnonzero(np.isnan(window[0])).tolist() == list(range(200))


def test_a_gauge_that_has_failed_in_bursts_is_believed_again_after_a_day():
    for hours, hidden in ((5, 5), (23, 23), (24, 0)):
        readings = daily_cycle()
        readings[100:106] += 50
        readings[-hours:] += 50
        assert len(masked(readings)) == 6 + hidden


@given(st.sampled_from([1, 3, 24, 96, 288]), st.sampled_from([1e-9, 1, 1e12]), st.floats(0, 1), st.integers(0, 99))
def test_any_window_gives_finite_features_of_the_named_widths(per_day, size, lost, seed):
    random, step = np.random.default_rng(seed), DAY // per_day
    table = simulate(days=16, targets=3, drivers=seed % 2, step=step, seed=seed)
    view, values = fit_channel_view(table, per_day), size * table.values * random.standard_cauchy(table.values.shape)
    values[random.random(values.shape) < lost] = np.nan
    encoded, shape = encode_sites(view, Series(values, 0, view.context), np.array([len(values) - 1])), view.shape
    assert encoded.past.shape == (3, shape.past_length, shape.past_features)
    assert encoded.future.shape == (3, shape.future_length, shape.future_features)
    assert np.isfinite(encoded.past).all()
    assert np.isfinite(encoded.future).all()


def test_every_digit_of_a_forecast_is_written():
    median, text = 1e12 + np.array([[0.001, np.nan]]), io.StringIO()
    write_forecasts([Forecast(0, HOUR, (Channel("a"), Channel("b")), median - 0.01, median, median + 0.01)], None, text)
    read, dead = (line.split(",")[3:] for line in text.getvalue().splitlines()[1:])
    assert ([float(one) for one in read], dead) == ([median[0, 0] + one for one in (-0.01, 0, 0.01)], ["", "", ""])
