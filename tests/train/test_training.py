import re
from dataclasses import replace

import numpy as np
import pytest
import torch

from edgeshm.errors import InputError
from edgeshm.forecast import Forecaster
from edgeshm.forecast.scoring import compare_with
from edgeshm.forecast.views import predict
from edgeshm.forecast.weather import WeatherForecasts
from edgeshm.forecast.windows import Series
from edgeshm.model import WEIGHTS
from edgeshm.readings.time import DAY, HOUR, MINUTE, format_time
from edgeshm.site import Site
from edgeshm_train import prior
from edgeshm_train.dataset import prepare
from edgeshm_train.examples import EncodedExamples, Folds
from edgeshm_train.fitting import TorchRunner, TrainingPlan, fit, measure
from edgeshm_train.networks import load_network
from edgeshm_train.outcome import summarise
from edgeshm_train.prior.pretrain import pretrain
from edgeshm_train.selection import blend_weights, candidate
from edgeshm_train.simulation import lag, simulate
from edgeshm_train.training import train
from edgeshm_train.views import fit_channel_view
from edgeshm_train.weather import simulate_weather_forecasts, training_weather


@pytest.fixture(scope="module")
def hourly():
    return simulate(days=70, targets=4, step=HOUR, seed=11)


def site(**settings):
    weather = settings.pop("weather", None)
    return Site.model_validate({"train": {"epochs": 1} | settings, "weather": weather})


def forecaster(model, table, settings):
    made = Forecaster(model, TorchRunner(load_network(model)), settings)
    made.advance(model.manifest.grid.number_at(table.times[0]), table.values)
    return made


def untuned_backtest(table, inputs=None, weather=None):
    view = fit_channel_view(table.rows(stop=7 * 24), 24, weather_driver=4 if weather else None)
    network = candidate("compact", view.shape, Site().train).start()
    series = Series(table.values if inputs is None else inputs, int(table.times[0]), view.context)
    origins = np.arange(7 * 24, len(table.times) - 24, 13)
    return compare_with(
        table.values, origins, predict(view, TorchRunner(network), series, origins, weather, together=64), HOUR
    )


def test_the_prior_beats_yesterday_with_honest_bands(hourly):
    backtest = untuned_backtest(hourly)
    assert backtest.error < 0.8
    assert 0.85 < backtest.coverage < 0.95
    assert prior.WEIGHTS.stat().st_size < 10e6


def test_it_still_beats_yesterday_when_its_drivers_die(hourly):
    inputs = hourly.values.copy()
    inputs[10 * 24 :, 4:] = np.nan
    backtest = untuned_backtest(hourly, inputs)
    assert backtest.error < 0.85
    assert backtest.coverage > 0.83


def test_neighbours_help_a_thick_member_that_has_no_thermometer(hourly):
    thin = hourly.values[:, 4]
    site = replace(hourly.select(hourly.channels[:2]), values=np.column_stack([lag(lag(thin, 3), 2), thin]))
    site.values[:, 0] += np.random.default_rng(0).normal(0, 0.1, len(thin))
    together, alone = (untuned_backtest(table) for table in (site, site.select(site.channels[:1])))
    errors = [np.abs(one.median - one.actual)[:, :6, 0].mean() for one in (together, alone)]
    assert errors[0] < 0.9 * errors[1]


@pytest.mark.parametrize("fault", ["dead", "stuck", "wild", "bursts"])
def test_failing_neighbours_do_no_harm(hourly, fault):
    random, inputs = np.random.default_rng(0), hourly.values.copy()
    failing, size = inputs[10 * 24 :, 1:4], hourly.values[:, 1:4].std(0)
    failing[:] = {
        "dead": np.nan,
        "stuck": failing[0],
        "wild": failing + 1000 * size * random.normal(size=failing.shape),
        "bursts": failing + 50 * size * np.repeat(random.random((len(failing) // 6, 3)) < 0.1, 6, 0),
    }[fault]
    without = hourly.values.copy()
    without[:, 1:4] = np.nan
    errors = [untuned_backtest(hourly, inputs), untuned_backtest(replace(hourly, values=without))]
    assert errors[0].errors()[0][0] < 1.03 * errors[1].errors()[0][0]


def test_a_gauge_that_fails_in_bursts_is_forecast_as_if_it_had_gaps(hourly):
    inputs, gaps = hourly.values.copy(), hourly.values.copy()
    for day in range(6, 70, 5):
        burst = slice(24 * day + 3, 24 * day + 6 + day % 9)
        inputs[burst, 0] += 20 * hourly.values[:, 0].std()
        gaps[burst, 0] = inputs[burst.start + 1, 0] = np.nan
    errors = [untuned_backtest(hourly, one).errors()[0][0] for one in (inputs, gaps)]
    assert errors[0] < 1.03 * errors[1]


@pytest.mark.parametrize("swings", [3, 30, 1000])
def test_a_real_step_is_followed_within_three_hours(hourly, swings):
    table, step = hourly.rows(stop=20 * 24), swings * np.ptp(hourly.values[:24, :4], axis=0)
    view, stepped = fit_channel_view(table, 24), table.values.copy()
    stepped[-3:, :4] += step
    runner = TorchRunner(candidate("compact", view.shape, Site().train).start())
    before, after = (
        predict(view, runner, Series(values, int(table.times[0]), view.context), np.array([len(values) - 1]))[0, ..., 1]
        for values in (table.values, stepped)
    )
    np.testing.assert_allclose(((after - before) / step).mean(), 1, atol=0.2)


def test_the_band_holds_both_levels_of_a_young_jump_and_is_narrow_again_after_it(hourly, tmp_path):
    model = train(hourly.rows(stop=14 * 24), site(model="compact"), tmp_path / "model")
    clean = hourly.rows(stop=24 * 24)
    stepped = replace(clean, values=clean.values.copy())
    stepped.values[20 * 24 :, 0] += 1e4
    young = forecaster(model, stepped.rows(stop=20 * 24 + 5), Site()).forecast()
    assert young.lower[:, 0].max() < clean.values[:, 0].max() + 3e3 < young.median[:, 0].min()
    before, after = (forecaster(model, table, Site()).forecast() for table in (clean, stepped))
    assert (after.upper - after.lower)[:, 0].mean() < 1.3 * (before.upper - before.lower)[:, 0].mean()


def test_training_names_a_gauge_that_often_fails_in_bursts(hourly, tmp_path, caplog):
    table = replace(hourly, values=hourly.values.copy()).rows(stop=20 * 24)
    for day in range(8, 20, 2):
        table.values[24 * day + 3 : 24 * day + 8, 0] += 10 * np.ptp(hourly.values[:24, 0])
    train(table, site(model="linear"), tmp_path / "model")
    assert caplog.text.count("and came back") == 1
    assert "'strain-1' jumped far and came back on 6 days" in caplog.text


def test_weather_forecasts_cut_the_error_and_narrow_the_band(hourly):
    issues = simulate_weather_forecasts(np.random.default_rng(0), hourly.times, hourly.values[:, 4], 0.7, 24)
    plain, told = untuned_backtest(hourly), untuned_backtest(hourly, weather=WeatherForecasts(issues, 12 * HOUR))
    assert told.error < 0.85 * plain.error
    assert (told.upper - told.lower).mean() < (plain.upper - plain.lower).mean()


def test_only_fresh_weather_issued_by_the_origin_counts(hourly, tmp_path):
    settings, past = site(model="compact", weather={"driver": "temperature-1"}), hourly.rows(stop=12 * 24)
    model, now = train(past, settings, tmp_path / "model"), int(past.times[-1])
    issues = simulate_weather_forecasts(np.random.default_rng(0), hourly.times, hourly.values[:, 4], 1, 24)
    for text in (summarise(model.manifest), (model.folder / "report.html").read_text("utf-8")):
        assert "simulated weather" in text

    def median(given):
        made = forecaster(model, past, settings)
        made.forecast()
        for issue in given:
            made.take_weather(issue)
        restored = forecaster(model, past.rows(stop=1), settings)
        restored.restore(made.state())
        np.testing.assert_array_equal(restored.forecast().upper, made.forecast().upper)
        return made.forecast().median

    plain = median([])
    np.testing.assert_array_equal(median(one for one in issues if not now - DAY < one.issued <= now), plain)
    told = median(one for one in issues if one.issued <= now)
    assert np.abs(told - plain).max() > 0

    early = Forecaster(model, TorchRunner(load_network(model)), settings)
    for issue in issues:
        early.take_weather(issue)
    early.advance(model.manifest.grid.number_at(past.times[0]), past.values)
    np.testing.assert_array_equal(early.forecast().median, told)


def test_no_window_crosses_a_cut(hourly):
    dataset = prepare(hourly, Site(), 0.8)
    view = fit_channel_view(hourly, 24)
    folds = Folds.of(dataset, view, None)
    assert folds.before(view, 1000).origins.max() + 24 == 999
    held_out = folds.between(view, 1000, 1300).origins
    assert (held_out.min(), held_out.max() + 24 < 1300) == (999, True)


def test_the_scored_rows_shape_nothing_that_is_scored(hourly, tmp_path):
    table = hourly.rows(stop=20 * 24)
    changed = replace(
        table, values=table.values + np.where(np.arange(20 * 24) >= 16 * 24, 1.0, 0)[:, None] * np.sin(table.values)
    )
    one, other = (train(given, site(), tmp_path / name).manifest for name, given in (("a", table), ("b", changed)))
    assert one.scores.start == table.times[16 * 24]
    assert one.scores.candidates == other.scores.candidates
    np.testing.assert_array_equal(one.cleaning.tolerance, other.cleaning.tolerance)
    assert one.scores.error != other.scores.error


def test_a_seed_repeats_a_training(hourly, tmp_path):
    weights = [
        train(hourly.rows(stop=10 * 24), site(model="lstm", seed=seed, sizes={"width": 8}), tmp_path / "model").read(
            WEIGHTS
        )
        for seed in (1, 1, 2)
    ]
    assert weights[0] == weights[1] != weights[2]


@pytest.mark.parametrize(
    ("step", "settings", "leads"),
    [
        (HOUR, {"horizon": "3h"}, 3),
        (HOUR, {"horizon": "2d"}, 48),
        (72 * MINUTE, {"predict": "thermal"}, 20),
        (8 * HOUR, {}, 3),
    ],
)
def test_other_steps_and_horizons(tmp_path, step, settings, leads):
    table, settings = simulate(days=24, targets=2, drivers=0, step=step, seed=5), site(model="compact", **settings)
    model = train(table, settings, tmp_path / "model")
    forecast = forecaster(model, table, settings).forecast()
    assert forecast.median.shape == (leads, 2)
    assert (forecast.lower < forecast.upper).all()
    assert model.manifest.scores.error < 1.1


@pytest.mark.parametrize(
    ("days", "settings", "said"),
    [
        (2, {}, "Too little data"),
        (6, {"horizon": "7d"}, "shorter --horizon"),
        (9, {"horizon": "5min"}, "less than one step"),
        (9, {"model": "infromer"}, "Did you mean 'informer'"),
        (9, {"weather": {"driver": "temperature-9"}}, "is not a driver"),
        (9, {"model": "lstm", "weather": {"driver": "temperature-1"}}, "cannot use weather"),
    ],
)
def test_refusals_write_nothing(hourly, tmp_path, days, settings, said):
    with pytest.raises(InputError, match=said):
        train(hourly.rows(stop=days * 24), site(**settings), tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_hopeless_and_late_channels_do_not_stop_training(hourly, tmp_path):
    table = hourly.rows(stop=20 * 24)
    values = table.values.copy()
    values[:, 0], values[:, 5], values[: 13 * 24, 3] = 7, np.nan, np.nan
    manifest = train(replace(table, values=values), site(model="compact"), tmp_path / "model").manifest
    assert [channel.name for channel in manifest.channels] == ["deflection-2", "tilt-3", "crack-4", "temperature-1"]
    assert all(target.error < 2 * target.yesterday for target in manifest.scores.targets)


def test_a_stuck_gauge_does_not_choose_the_blend_or_the_verdict(hourly, tmp_path):
    table = hourly.rows(stop=40 * 24)
    values = table.values.copy()
    # Averaging a repeated value onto the grid leaves it different in the last bit.
    values[14 * 24 :, 0] = np.random.default_rng(0).choice([3.3, np.nextafter(3.3, 4)], 26 * 24)
    manifest = train(replace(table, values=values), site(), tmp_path / "model").manifest
    assert manifest.scores.candidates[0].weight >= 0.5
    assert manifest.scores.targets[0].yesterday == 0
    assert manifest.scores.error < 1
    assert manifest.forecast.target_widths[0] == pytest.approx(np.median(manifest.forecast.target_widths[1:]), 0.1)


def test_a_model_that_cannot_be_scored_is_still_saved_whole(hourly, tmp_path):
    table = hourly.rows(stop=20 * 24).select(hourly.channels[:1])
    table.values[11 * 24 :] = 3
    manifest = train(table, site(), tmp_path / "model").manifest
    assert np.isnan(manifest.scores.error)
    assert "could not be scored" in summarise(manifest)


@pytest.mark.parametrize("before", [np.nan, 0])
def test_a_late_channel_is_scored_alike_in_any_unit(hourly, before):
    values = hourly.values[: 20 * 24].copy()
    values[: 12 * 24, 0] = before
    errors = [
        untuned_backtest(replace(hourly.rows(stop=20 * 24), values=unit * values)).errors()[0][0] / unit
        for unit in (1, 1e-6)
    ]
    assert errors[1] == pytest.approx(errors[0], rel=0.01)


def test_an_outage_at_the_first_cut_leaves_enough_to_train_on(hourly, tmp_path):
    table = hourly.rows(stop=9 * 24).select(hourly.channels[:1])
    table.values[3 * 24 : 7 * 24] = np.nan
    assert train(table, site(model="seasonal"), tmp_path / "model").manifest.scores.origins > 10


@pytest.mark.parametrize(("first_day", "simulated"), [(0, False), (60, True)])
def test_an_archive_that_misses_the_readings_gives_way_to_simulated_weather(
    hourly, tmp_path, caplog, first_day, simulated
):
    issued = hourly.times[first_day * 24 :: 6][:30]
    stamps = [(one, one + hours * HOUR) for one in issued for hours in range(0, 37, 3)]
    lines = [f"{format_time(one, None)},{format_time(time, None)},-40.5" for one, time in stamps]
    (tmp_path / "archive.csv").write_text("\n".join(["issued,time,value", *lines]))
    table = hourly.rows(stop=9 * 24)
    settings = site(weather={"driver": "temperature-1", "archive": str(tmp_path / "archive.csv")})
    weather, _ = training_weather(prepare(table, settings, 0.8), settings, fit_channel_view(table, 24, 4))
    outlook = weather.outlook(table.times[[72]], 24)[:, 0]
    assert not np.isnan(outlook).any()
    assert (outlook != -40.5).all() == simulated == ("simulated weather" in caplog.text)


def test_the_summary_says_when_yesterday_wins(hourly, tmp_path):
    settings = site(model="lstm", sizes={"width": 4}, learning_rate=1e-9)
    cycle = replace(hourly, values=hourly.values + 300 * np.sin(2 * np.pi * hourly.times / DAY)[:, None])
    text = summarise(train(cycle.rows(stop=10 * 24), settings, tmp_path / "model").manifest)
    assert 'does NOT beat "same as yesterday"' in text
    assert "με" in text


def test_opposite_errors_are_blended():
    truth, origins = np.random.default_rng(0).normal(size=(200, 1)), np.arange(24, 150)

    def off_by(error):
        ahead = truth[origins[:, None] + 1 + np.arange(4)]
        return compare_with(truth, origins, np.repeat((ahead + error)[..., None], 3, 3), HOUR)

    assert blend_weights([off_by(1.1), off_by(-1), off_by(5)], (1, 0, 0), days=9) == (0.5, 0.5, 0)
    assert blend_weights([off_by(1), off_by(0.999)], (1, 0), days=9) == (1, 0)


def test_the_quantile_loss_is_least_at_the_quantiles():
    truth = torch.randn(1, 1, 5000, generator=torch.Generator().manual_seed(0))
    truth[..., :9] = torch.nan
    output = torch.zeros(3, requires_grad=True)
    optimiser = torch.optim.Adam([output], 0.05)
    for _ in range(300):
        optimiser.zero_grad()
        measure(output.repeat(1, 1, 5000), truth, "quantile").backward()
        optimiser.step()
    assert [output[0].item(), *torch.nn.functional.softplus(output[1:]).tolist()] == pytest.approx(
        [0, 1.645, 1.645], abs=0.1
    )


def test_early_stopping_keeps_the_best_epoch():
    class Level(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.level = torch.nn.Parameter(torch.zeros(()))

        def forward(self, past, future):
            return future + self.level

    zeros, network = np.zeros((4, 1, 1), np.float32), Level()
    plan = TrainingPlan(learning_rate=0.1, batch=4, epochs=50, loss="mae", annealed=False, patience=2)
    fitted = fit(network, EncodedExamples(zeros, zeros, zeros + 9), EncodedExamples(zeros, zeros, zeros + 0.3), plan)
    assert (fitted.best_epoch, fitted.steps) == (3, 5)
    assert network.level.item() == pytest.approx(0.3, abs=1e-3)


def test_pretraining_goes_on_from_its_checkpoint_and_makes_weights_that_fit(hourly, tmp_path, monkeypatch, capsys):
    for rounds in (2, 3):
        pretrain(tmp_path / "checkpoint", tmp_path / "prior.safetensors", rounds=rounds, falling=1, sites=2)
    assert re.findall(r"round (\d of \d)", capsys.readouterr().out) == ["1 of 2", "2 of 2", "2 of 3", "3 of 3"]
    shipped = untuned_backtest(hourly.rows(stop=12 * 24))
    monkeypatch.setattr(prior, "WEIGHTS", tmp_path / "prior.safetensors")
    assert shipped.error < untuned_backtest(hourly.rows(stop=12 * 24)).error < np.inf


def test_training_leaves_out_readings_outside_the_valid_range(hourly):
    values = hourly.values.copy()
    values[300:320, 0] = 5e4
    settings = Site.model_validate({"channels": {hourly.names[0]: {"valid": [-1e4, 1e4]}}})
    actual = prepare(replace(hourly, values=values), settings, 0.8).actual
    assert np.flatnonzero(np.isnan(actual[:, 0])).tolist() == list(range(300, 320))


@pytest.mark.parametrize(("predict", "separated"), [("raw", 0), ("thermal", 4)])
def test_vmd_is_fitted_only_for_a_model_of_thermal_parts(hourly, predict, separated):
    assert np.isfinite(prepare(hourly, site(predict=predict), 0.8).separation.centres[:, 0]).sum() == separated


def test_an_impossible_temperature_is_a_gap_to_training_and_to_forecasts(hourly, tmp_path):
    def with_junk(value):
        values = hourly.values.copy()
        values[300:320, 4] = values[-6:, 4] = value
        return replace(hourly, values=values)

    junk, gaps, settings = with_junk(-273), with_junk(np.nan), site(model="linear")
    np.testing.assert_array_equal(prepare(junk, settings, 0.8).inputs, prepare(gaps, settings, 0.8).inputs)
    model = train(gaps, settings, tmp_path / "model")
    np.testing.assert_array_equal(*(forecaster(model, table, settings).forecast().median for table in (junk, gaps)))
