"""Weather from Open-Meteo, against a local server. The live service is never called. All weather is simulated."""

from dataclasses import replace

import numpy as np
import pytest

from edgeshm.errors import InputError
from edgeshm.forecast.open_meteo import WeatherError, current_forecast, earlier_forecasts
from edgeshm.forecast.weather import WeatherForecasts
from edgeshm.monitor.replay import forecast_table
from edgeshm.readings import Channel, Table
from edgeshm.readings.time import DAY, HOUR, SECOND, wall_time
from edgeshm.site import Site, validated
from edgeshm.site.training import WeatherSettings
from edgeshm_export import open_runner
from edgeshm_export.graphs import export_graphs
from edgeshm_train.simulation import START, lag, simulate_weather
from edgeshm_train.training import train
from gateway_rig import Rig
from weather_server import simple_weather


def test_an_earlier_forecast_has_only_runs_that_were_published_by_then(weather_server):
    issues = earlier_forecasts(WeatherSettings(**weather_server.settings), START, START + 2 * DAY, 24)
    assert [issue.issued for issue in issues] == list(range(START, START + 2 * DAY + 1, 6 * HOUR))
    for issue in issues:
        started = issue.times - (issue.values - 10) * DAY
        assert issue.issued - 32 * HOUR < started[-1] <= started.max() <= issue.issued - 8 * HOUR
    assert not np.isnan(WeatherForecasts(issues, 12 * HOUR).outlook(START + HOUR * np.arange(48), 24, 335)).any()


def test_past_months_are_fetched_once_and_this_one_is_kept_for_an_outage(weather_server, caplog):
    settings, now = WeatherSettings(**weather_server.settings), wall_time()
    first = earlier_forecasts(settings, now - 70 * DAY, now, 24)
    calls, weather_server.refusal = len(weather_server.queries), (429, {"error": True, "reason": "Limit exceeded"})
    again = earlier_forecasts(settings, now - 70 * DAY, now, 24)
    assert (calls >= 3, len(weather_server.queries) - calls) == (True, 1)
    assert [one.values.tolist() for one in again] == [one.values.tolist() for one in first]
    assert "429 (Limit exceeded)" in caplog.text


@pytest.mark.parametrize("days_ago", [0, 100])
@pytest.mark.parametrize("share", [0.5, 1])
def test_nulls_are_asked_for_again_and_never_replace_values(weather_server, caplog, days_ago, share):
    settings, end, good = WeatherSettings(**weather_server.settings), wall_time() - days_ago * DAY, simple_weather

    def with_nulls(name, run, seconds):
        return np.where(seconds // 3600 % 2 < 2 * share, np.nan, good(name, run, seconds))

    def values_from(weather):
        weather_server.weather = weather
        return sum(len(issue.values) for issue in earlier_forecasts(settings, end - DAY, end, 24))

    few, whole, kept = map(values_from, (with_nulls, good, with_nulls))
    assert few < whole == kept
    assert ("has no values" in caplog.text) == (share == 1)


def test_nulls_are_gaps(weather_server):
    def weather(name, run, seconds):
        return np.where(np.abs(seconds * SECOND - START) < DAY, np.nan, 5.0)

    weather_server.weather = weather
    issues = earlier_forecasts(WeatherSettings(**weather_server.settings), START - 3 * DAY, START + 3 * DAY, 24)
    during, after = WeatherForecasts(issues, 12 * HOUR).outlook(START + DAY * np.array([-1, 3]), 24, 335)
    assert (np.isnan(during).all(), np.isnan(after[0]).sum()) == (True, 48)


@pytest.mark.parametrize(
    ("refusal", "said"),
    [
        ((400, {"error": True, "reason": "The supplied API key s3cret is invalid."}), "400 .The supplied API key"),
        ((502, b"<html>Bad Gateway</html>"), "answers 502"),
        ((200, b"<html>Top up your SIM</html>"), "not a table"),
        ((200, {"hourly": {"time": [1, 2], "temperature_2m": [1], "shortwave_radiation_instant": []}}), "not a table"),
        ((200, {"hourly": {"time": [], "temperature_2m": [], "shortwave_radiation_instant": []}}), "no values"),
        ((200, {"hourly": {"time": [1], "temperature_2m": [-999], "shortwave_radiation_instant": [0]}}), "of temp"),
        ((200, {"hourly": {"time": [1], "temperature_2m": [1], "shortwave_radiation_instant": [0]}}), "far enough"),
        ((401, b""), "401. Check `key_file`"),
        ((404, b""), "404. Check .* `url`"),
        ((200, b" " * 2**21), "too long"),
    ],
    ids=range(10),
)
def test_a_refusal_gives_its_reason_and_never_the_key(weather_server, tmp_path, refusal, said):
    (tmp_path / "key").write_text("s3cret\n")
    weather_server.refusal = refusal
    with pytest.raises(WeatherError, match=said) as raised:
        current_forecast(WeatherSettings(**weather_server.settings, key_file=tmp_path / "key"), 24)
    assert (weather_server.queries[0]["apikey"], "s3cret" in str(raised.value)) == ("s3cret", False)


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({}, "give `latitude`"),
        ({"latitude": 1}, "give `latitude`"),
        ({"latitude": 1, "longitude": 2, "driver": "air"}, "or else `driver`"),
        ({"latitude": 113, "longitude": 22}, "latitude"),
        ({"latitude": 1, "longitude": 2, "url": "file:///weather"}, "write the address"),
        ({"latitude": 1, "longitude": 2, "url": "http://meteo.example/v1", "key_file": "key"}, "unencrypted"),
    ],
)
def test_settings_that_cannot_work_are_refused(given, said):
    with pytest.raises(InputError, match=said):
        validated(Site, {"weather": given}, "site.toml")


@pytest.fixture
def sunlit(weather_server):
    """Two gauges and no thermometer, until an hour ago. The server knows their weather roughly."""
    random, now = np.random.default_rng(3), wall_time() // HOUR * HOUR
    # The same simulated summer, whenever the test runs.
    weather = simulate_weather(random, START + 60 * DAY + HOUR * np.arange(60 * 24))
    times = now + HOUR * np.arange(-50 * 24, 10 * 24)
    gauges = [lag(weather.air + 12 * weather.sun, hours) + random.normal(0, 0.1, len(times)) for hours in (2, 6)]
    roughly = {"temperature_2m": weather.air + 3 * lag(random.normal(size=len(times)), 12)}
    weather_server.weather = lambda name, run, seconds: np.interp(
        seconds * SECOND, times, roughly.get(name, 1000 * weather.sun)
    )
    return Table(times, np.column_stack(gauges), (Channel("S1"), Channel("S2")), "UTC").rows(stop=50 * 24)


def site_of(server, **train):
    return Site.model_validate({"train": {"epochs": 1} | train, "weather": server and server.settings})


def test_weather_cuts_the_error_and_its_loss_gives_the_plain_forecast(weather_server, sunlit, tmp_path, monkeypatch):
    site = site_of(weather_server)
    told, plain = train(sunlit, site, tmp_path / "told"), train(sunlit, site_of(None), tmp_path / "plain")
    assert told.manifest.scores.error < 0.8 * plain.manifest.scores.error
    assert not told.manifest.scores.simulated_weather
    report = (told.folder / "report.html").read_text("utf-8")
    assert ("forecasts from Open-Meteo" in report, "s last 14 days" in report) == (True, True)
    assert "The driver" not in report.partition("SE weights")[2]
    runner = open_runner(export_graphs(told, "fp32"), print)

    def median(site):
        return next(forecast_table(site, told, runner, sunlit, None, None)).median

    with_weather, weather_server.refusal = median(site), (503, b"")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "empty"))
    np.testing.assert_array_equal(median(site), median(Site()))
    assert np.abs(with_weather - median(site)).max() > 0
    with pytest.raises(InputError, match="timezone"):
        train(replace(sunlit, zone=None), site, tmp_path / "naive")


def test_the_gateway_fetches_weather_without_waiting_for_it(weather_server, sunlit, tmp_path, broker):
    model = export_graphs(train(sunlit, site_of(weather_server, model="linear"), tmp_path / "model"), "fp32")
    settings = f'[weather]\nlatitude = 1\nlongitude = 2\nurl = "{weather_server.url}"\n'
    weather_server.may_answer.clear()
    weather_server.queries.clear()
    with Rig(tmp_path, broker, settings + "[channels.S1]\nlimits = [{ above = 1e4 }]", top='timezone = "UTC"') as rig:
        rig.start(model.folder).until(lambda: weather_server.queries)
        last = replace(sunlit.rows(-1), times=sunlit.times[-1:] + HOUR)
        rig.send_rows(replace(last, values=last.values + 2e4))
        rig.await_event("limit", channel="S1")
        weather_server.may_answer.set()

        def issues():
            return rig.gateway.durable.monitor._forecasts._forecaster._weather

        rig.until(issues)
        rig.stop()
        weather_server.refusal = (429, {"error": True, "reason": "Daily API request limit exceeded."})
        rig.start(model.folder)
        assert not np.isnan(issues().outlook(np.array([wall_time() + 11 * HOUR]), 24, 335)).any()
        rig.until(lambda: rig.skip(1800) or rig.events("system", channel="weather"))
        (event,) = rig.events("system", channel="weather")
        assert (event["level"], "limit exceeded" in event["message"]) == (1, True)
        assert "limit exceeded" in rig.command("doctor", "--listen", 0)
        weather_server.refusal = None
        rig.until(lambda: rig.skip(1800) or rig.events("system", "cleared", "weather"))
