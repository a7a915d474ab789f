import csv
import itertools
import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from browser import open_page
from edgeshm.errors import InputError
from edgeshm.readings import Channel
from edgeshm.readings.time import HOUR
from edgeshm.site import Site
from edgeshm.site.training import TrainSettings
from edgeshm_train.compare import run_experiment
from edgeshm_train.compare.metrics import SHARES, average_overlaps, measure, pooled
from edgeshm_train.compare.protocols import splits
from edgeshm_train.compare.recipe import NAMES, load_recipe
from edgeshm_train.compare.runs import run_recipe, run_task, tasks_for
from edgeshm_train.compare.summary import summarise
from edgeshm_train.simulation import simulate

BRIEF = {"training": {"epochs": 1, "epoch_steps": 1, "batch": 4}}
HOSTILE = "=1+1<script>应变"


def recipe(name="comparison", **overrides):
    return load_recipe(name, TrainSettings(), BRIEF | {"models": ["lstm"]} | overrides)


@pytest.fixture(scope="module")
def table():
    return simulate(days=30, targets=2, drivers=1, step=HOUR, seed=2, faults=True)


class Counting:
    """A mapper that sends each task through pickle, as a cluster would, and can be interrupted."""

    def __init__(self, stop_after=None):
        self.count, self.stop_after = 0, stop_after

    def __call__(self, function, tasks):
        for task in tasks:
            if self.count == self.stop_after:
                raise KeyboardInterrupt
            self.count += 1
            sent_function, sent_task = pickle.loads(pickle.dumps((function, task)))
            yield sent_function(sent_task)


def test_metrics_are_the_papers_equations():
    errors = measure(np.array([[2.0], [2], [1], [9]]), np.array([[1.0], [2], [3], [np.nan]]))
    assert errors.mae == pytest.approx([1])
    assert errors.rmse == pytest.approx([(5 / 3) ** 0.5])
    assert errors.r2 == pytest.approx([1 - 5 / 2])
    assert errors.mean_error == pytest.approx([-1 / 3])


def test_the_pooled_interval_is_that_of_all_the_errors():
    errors = np.random.default_rng(0).normal(size=(20_000, 3)) * [1, 2, 5]
    interval = np.interp([0.025, 0.975], SHARES, pooled(measure(errors, np.zeros(errors.shape)).quantiles))
    assert interval == pytest.approx(np.quantile(errors, [0.025, 0.975]), rel=0.02)


@given(arrays(float, st.tuples(st.integers(1, 6), st.integers(1, 4), st.just(1)), elements=st.floats(-9, 9)))
def test_overlapping_predictions_are_averaged(windows):
    count, horizon, _ = windows.shape
    expected = [
        np.mean([windows[origin, row - origin, 0] for origin in range(count) if 0 <= row - origin < horizon])
        for row in range(count + horizon - 1)
    ]
    assert average_overlaps(windows, 7 + np.arange(count))[:, 0] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("folds", [1, 5])
def test_split_in_time_nothing_scored_is_trained_on(table, folds):
    found = list(splits(table, Site(), recipe(protocols="time", folds=folds)))
    assert len(found) == folds
    for split in found:
        assert split.training.max() + split.horizon < split.fitted_rows <= split.validation.min() + 1
        assert split.validation.max() + split.horizon <= split.test.min()
    assert all(one.test.max() + one.horizon <= later.test.min() for one, later in itertools.pairwise(found))


def test_only_the_papers_protocol_lets_later_readings_change_earlier_inputs(table):
    values = table.values.copy()
    values[-60:] += 40
    pairs = zip(*(splits(one, Site(), recipe()) for one in (table, replace(table, values=values))), strict=True)
    unchanged = {
        one.protocol: np.array_equal(one.inputs.values[:-60], other.inputs.values[:-60], equal_nan=True)
        for one, other in pairs
    }
    assert unchanged == {"time": True, "paper": False}


def test_the_papers_protocol_shuffles_7_2_1_and_scales_to_the_unit_range(table):
    split = list(splits(table, Site(), recipe()))[1]
    parts = split.training, split.validation, split.test
    assert np.array(list(map(len, parts))) / len(np.unique(np.concatenate(parts))) == pytest.approx(
        [0.7, 0.2, 0.1], abs=0.01
    )
    assert np.isin(split.test + 1, split.training).mean() > 0.5
    view = tasks_for(split, recipe())[-1].network.view
    scaled = (split.inputs.values - view.centres) / view.scales
    assert (np.nanmin(scaled, 0) == 0).all() and (np.nanmax(scaled, 0) == 1).all()


def test_the_papers_folds_test_each_window_once(table):
    shuffled = [split for split in splits(table, Site(), recipe(folds=5)) if split.protocol == "paper"]
    everything = np.concatenate([shuffled[0].training, shuffled[0].validation, shuffled[0].test])
    assert sorted(np.concatenate([split.test for split in shuffled])) == sorted(everything)


def test_baselines_on_a_series_that_repeats_daily(table, tmp_path):
    repeating = replace(table, values=np.tile(simulate(days=1, targets=2, drivers=1, step=HOUR).values, (30, 1)))
    rows = summarise(run_recipe(repeating, Site(), recipe(protocols="time", predict="raw"), tmp_path))
    r2 = {row.model: row.figure("r2").mean for row in rows if row.unit == "με"}
    assert r2["yesterday"] == pytest.approx(1) == r2["nearest-window"]
    assert r2["ridge"] > 0.99 and r2["last-reading"] < 0


def test_unlike_targets_with_no_unit_are_not_averaged_together(table, tmp_path):
    unitless = replace(table, channels=tuple(replace(channel, unit="") for channel in table.channels))
    rows = summarise(run_recipe(unitless, Site(), recipe(protocols="time"), tmp_path))
    assert {(row.kind, len(row.columns)) for row in rows} == {("strain", 1), ("deflection", 1)}


def test_a_network_learns(table):
    chosen = recipe(protocols="time", training={"epochs": 8})
    last_reading, *_, network = tasks_for(next(splits(table, Site(), chosen)), chosen)[1:]
    assert (run_task(network).errors.mae < 0.85 * run_task(last_reading).errors.mae).all()


def test_an_interrupted_comparison_resumes_with_the_same_results(table, tmp_path):
    whole = run_recipe(table, Site(), recipe(), tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        run_recipe(table, Site(), recipe(), tmp_path / "cut", Counting(stop_after=6))
    next((tmp_path / "cut").iterdir()).write_text('{"errors": ')
    resumed = run_recipe(table, Site(), recipe(), tmp_path / "cut", mapper := Counting())
    assert mapper.count == len(whole) - 5
    assert [run.score.errors.model_dump() for run in resumed] == [run.score.errors.model_dump() for run in whole]


def test_changed_data_or_settings_are_never_served_from_finished_runs(table, tmp_path):
    def runs_made(table, **overrides):
        run_recipe(table, Site(), recipe(protocols="time", **overrides), tmp_path, mapper := Counting())
        return mapper.count

    values = table.values.copy()
    values[-2, 0] += 0.01
    assert runs_made(table) == 5
    assert runs_made(table) == 0
    assert runs_made(replace(table, values=values)) == 5
    for change in ({"horizon": 3}, {"predict": "raw"}, {"average_overlaps": True}):
        assert runs_made(table, **change) == 5
    for change in ({"seed": 1}, {"sizes": {"width": 8}}, {"training": {"epochs": 2}}):
        assert runs_made(table, **change) == 1


@pytest.mark.parametrize("name", NAMES)
def test_every_recipe_runs(table, tmp_path, name):
    chosen = load_recipe(name, TrainSettings(), BRIEF | {"sizes": {"width": 8}})
    run_experiment(table.rows(stop=20 * 24), Site(), chosen, tmp_path, name)
    summary = json.loads((tmp_path / f"results-{name}.json").read_text("utf-8"))["summary"]
    settings = len(chosen.context) * len(chosen.horizon) * len(chosen.every)
    assert len({(row["step"], row["context"], row["horizon"]) for row in summary}) == settings
    assert {row["model"] for row in summary} > {"yesterday", *chosen.models}
    assert all(0 < row["mae"] <= row["rmse"] and (row["mae_sd"] is None) == (chosen.folds == 1) for row in summary)


def test_full_size_takes_the_papers_tables(table):
    chosen = load_recipe("comparison", TrainSettings(), {"models": ["informer-senet"]}, full_size=True)
    full = tasks_for(next(splits(table, Site(), chosen)), chosen)[-1].network.candidate
    assert (full.spec.sizes["width"], full.spec.sizes["feed_forward"], full.spec.sizes["encoder_layers"]) == (
        256,
        2048,
        3,
    )
    assert (full.plan.epochs, full.plan.batch, full.plan.learning_rate, full.plan.annealed) == (120, 64, 1e-4, False)


def test_the_command_line_beats_the_site_which_beats_the_recipe(tmp_path):
    own = tmp_path / "own.toml"
    own.write_text('extends = "horizon"\nmodels = "lstm"\n[sizes]\nheads = 2\nwidth = 12\n')
    site = TrainSettings(epochs=3, batch=5, horizon="6h", sizes={"width": 16})
    chosen = load_recipe(str(own), site, {"training": {"batch": 7}})
    assert (chosen.training.epochs, chosen.training.batch, chosen.sizes.width, chosen.sizes.heads) == (3, 7, 16, 2)
    assert (chosen.models, chosen.horizon[-1], chosen.sizes.feed_forward) == (("lstm",), 12, 64)
    assert load_recipe("comparison", site, {}).horizon == ("6h",)


def test_the_leaking_protocol_never_stands_alone():
    assert recipe(protocols="paper").protocols == ("time", "paper")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('models = ["lsmt"]', "Did you mean 'lstm'"),
        ('models = ["auto"]', "choice among models"),
        ('models = ["lstm"]\nfold = 5', "Did you mean 'folds'"),
        ('models = ["lstm"]\nhorizon = "soon"', "not a valid duration"),
        ('models = ["lstm"]\nhorizon = "30d"', "too few readings"),
        ('models = ["lstm"]\ncontext = 1_000_000_000_000', "too few readings"),
        ('models = ["lstm"]\ntraining = 3', "training"),
        ('extends = "nothing"', "must be one of"),
        ("models = [", "not valid"),
    ],
)
def test_a_faulty_recipe_is_refused(table, tmp_path, text, said):
    (tmp_path / "own.toml").write_text(text)
    with pytest.raises(InputError, match=said):
        run_recipe(table, Site(), load_recipe(str(tmp_path / "own.toml"), TrainSettings(), {}), tmp_path)


def test_names_stay_text_and_the_leak_is_labelled(table, tmp_path):
    named = replace(table, channels=(Channel(HOSTILE, unit="@με"), *table.channels[1:]))
    run_experiment(named, Site(name=HOSTILE), recipe(folds=2), tmp_path, "own")
    rows = list(csv.DictReader((tmp_path / "results-own-channels.csv").read_text("utf-8").splitlines()))
    assert (rows[0]["channel"], rows[0]["unit"]) == (f"'{HOSTILE}", "'@με")
    assert {(row["protocol"], row["leaks"]) for row in rows} == {("time", "False"), ("paper", "True")}
    with open_page((tmp_path / "results-own.html").as_uri()) as page:
        assert HOSTILE in page.inner_text("h1") and page.locator("script").count() == 0
        assert "leaks" in page.locator("thead").first.inner_text()


def test_the_command(edgeshm, bridge_csv, tmp_path):
    options = ["--model", "linear", "--model", "lstm", "--step", "2h", "--horizon", 3, "--size", "width=4"]
    done = edgeshm("compare", bridge_csv, "-o", tmp_path, "--epochs", 1, "--protocol", "time", *options)
    assert "12 points in and 3 out, 2h apart" in done.stdout and "Same as yesterday" in done.stdout
    runs = json.loads((tmp_path / "results-comparison.json").read_text("utf-8"))["runs"]
    assert (runs[-1]["sizes"]["width"], runs[-1]["training"]["epochs"]) == (4, 1)


def test_a_channels_valid_range_holds_in_every_split():
    table = simulate(days=20, targets=1, drivers=1, step=HOUR, seed=2)
    hot = replace(
        table, values=table.values + np.array([0, 150]), channels=(table.channels[0], Channel("kiln", "driver", "°C"))
    )
    site = Site.model_validate({"channels": {"kiln": {"valid": [0, 400]}}})
    split = next(splits(hot, site, load_recipe("comparison", site.train, {"training": {}}, full_size=False)))
    assert split.inputs.names[1:] == ["kiln"]
    assert np.nanmin(split.inputs.values[:, 1]) > 100
