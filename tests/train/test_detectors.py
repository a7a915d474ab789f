"""Detectors, fitted to 45 simulated days and watching the next 45."""

from dataclasses import replace

import numpy as np
import pytest

from edgeshm.alarms import Command
from edgeshm.detect.contrasts import STEP, thresholds
from edgeshm.errors import InputError
from edgeshm.model import open_model
from edgeshm.monitor import Monitor
from edgeshm.monitor.replay import replay
from edgeshm.readings.grid import choose_grid
from edgeshm.readings.stamps import parse_time
from edgeshm.readings.time import DAY, HOUR, format_time
from edgeshm.site import Site
from edgeshm.site.channels import AlarmSettings
from edgeshm_train.detectors import fit_detectors
from edgeshm_train.simulation import START, simulate
from monitor_rig import long_form, raised, site_with

CUT, ONSET = 45 * 24, 47 * 24
DAMAGE = ("shift", "drift")
TABLE = simulate(days=90, targets=6, drivers=3, step=HOUR, seed=2)
NAME, ONSET_TIME = TABLE.names[0], int(TABLE.times[ONSET])
SITE = Site()


@pytest.fixture(scope="module")
def train(model_folder):
    """The shared model with other channels and detectors, which is enough for a monitor with no runner."""
    model = open_model(model_folder)

    def fit(table, site=SITE, cut=CUT):
        past = site.usable(table.rows(stop=cut))
        grid = choose_grid(past)
        fields = {"channels": past.channels, "grid": grid, "detectors": fit_detectors(past, grid, site)}
        return replace(model, manifest=model.manifest.model_copy(update=fields), history=past)

    return fit


@pytest.fixture(scope="module")
def model(train):
    return train(TABLE)


def changed(model, columns, swings, *, rise=0.0, days=5, table=TABLE, onset=ONSET):
    since = (np.arange(len(table.times)) - onset) / 24
    shape = np.clip(since / rise, 0, 1) if rise else since >= 0
    values = table.values.copy()
    values[:, columns] += swings * np.outer(shape, model.manifest.detectors.swing[columns])
    return replace(table, values=values).rows(stop=ONSET + 24 * days)


def events_of(model, table, site=SITE):
    return list(replay(site, model, None, table, int(table.times[CUT])))


def test_a_healthy_bridge_is_quiet(model):
    assert not raised(events_of(model, TABLE), "sensor", *DAMAGE)


@pytest.mark.parametrize(("swings", "hours", "level"), [(0.5, 24, 1), (-40, 8, 3)])
def test_a_step_is_one_shift_on_its_own_channel(model, swings, hours, level):
    (event,) = raised(events_of(model, changed(model, [0], swings, days=14)), *DAMAGE)
    assert (event.channel, event.kind, event.level) == (NAME, "shift", level)
    assert 0 < event.time - ONSET_TIME <= hours * HOUR
    assert event.value - event.expected == pytest.approx(swings * model.manifest.detectors.swing[0], rel=0.2)
    assert all(words in event.message for words in ("με was expected", "°C", "neighbours held steady"))
    assert abs(parse_time(event.evidence["since"], None) - ONSET_TIME) <= 2 * HOUR
    assert event.evidence["model"] == model.id
    assert len(event.evidence["read"]) == len(event.evidence["expected"]) > 10


@pytest.mark.parametrize(("swings", "days"), [(1, 7), (3, 40)])
def test_a_ramp_is_a_drift_and_is_not_learned_away(model, swings, days):
    events = [e for e in events_of(model, changed(model, [1], swings, rise=days, days=43)) if e.kind in DAMAGE]
    assert {(event.channel, event.kind, event.state) for event in events} == {(TABLE.names[1], "drift", "raised")}
    assert events[0].time - ONSET_TIME <= days * DAY


def test_a_step_in_every_channel_is_found_and_grouped(model):
    events = raised(events_of(model, changed(model, list(range(6)), 1)), *DAMAGE)
    assert {event.channel for event in events} == set(TABLE.names[:6])
    assert len({event.group for event in events}) == 1


def test_a_shift_that_goes_back_clears_and_raises_nothing_more(model):
    table = changed(model, [0], -1, table=changed(model, [0], 1, days=20), onset=ONSET + 72, days=20)
    assert [(e.kind, e.state) for e in events_of(model, table) if e.kind in DAMAGE] == [
        ("shift", "raised"),
        ("shift", "cleared"),
    ]


def test_it_works_with_no_temperature(train):
    table = TABLE.select(TABLE.channels[:6])
    model = train(table)
    (event,) = raised(events_of(model, changed(model, [0], 1.5, table=table)), *DAMAGE)
    assert event.channel == NAME
    assert "no temperature" in event.message


FAULTS = {
    "stuck": lambda readings, swing, random: readings[0] + 8 * swing,
    "impossible": lambda readings, swing, random: -1e7 + readings,
    "error code": lambda readings, swing, random: -9999,
    "spiking": lambda readings, swing, random: readings + 10 * swing * (random.random(len(readings)) < 0.2),
    "noisy": lambda readings, swing, random: readings + random.normal(0, 0.7 * swing, len(readings)),
    "silent": lambda readings, swing, random: np.nan,
}


@pytest.mark.parametrize("column", [0, 7], ids=["target", "driver"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_sensor_fault_never_passes_for_damage(model, fault, column):
    table, spell = changed(model, [], 0, days=8), slice(ONSET, ONSET + 72)
    swing = model.manifest.detectors.swing[column] / (2 if fault == "stuck" else 1)
    table.values[spell, column] = FAULTS[fault](table.values[spell, column], swing, np.random.default_rng(0))
    events = [event for event in events_of(model, table) if event.kind != "system"]
    assert {(event.channel, event.kind) for event in events} == {(table.names[column], "sensor")}
    assert fault in {event.rule for event in events}
    assert events[-1].state == "cleared"


def test_a_thermometer_that_jumps_is_blamed_and_not_the_bridge(model):
    events = raised(events_of(model, changed(model, [7], 3, days=12)), "sensor", *DAMAGE)
    assert [(event.channel, event.rule) for event in events] == [(TABLE.names[7], "disagrees")]


def test_unseen_weather_is_one_notice(train):
    table = simulate(days=160, targets=4, step=HOUR, seed=3, start=START - 100 * DAY)
    events = events_of(train(table), table)
    assert 1 <= len(raised(events, "system")) <= 3
    assert not raised(events, *DAMAGE)


def test_faults_in_training_do_not_spoil_calibration(train, model):
    table = changed(model, [0], 30, onset=400, days=10)
    table.values[100:160, 0], table.values[700:760:3, 0], table.values[800:830, 6] = 5, 3000, -9999
    spoiled = train(table)
    events = raised(events_of(spoiled, changed(model, [0], 0.5, table=table)), *DAMAGE)
    assert [(event.channel, event.kind) for event in events] == [(NAME, "shift")]


def declaring(model, row):
    offset = {"time": format_time(TABLE.times[row], None), "offset": -20 * model.manifest.detectors.swing[0]}
    return site_with({NAME: {"offsets": [offset]}})


def test_a_declared_re_zero_is_quiet_in_training_and_after(train, model):
    assert not raised(events_of(model, changed(model, [0], 20), declaring(model, ONSET)), "sensor", *DAMAGE)
    table = changed(model, [0], 20, onset=CUT - 30)
    trained = train(table, declaring(model, CUT - 30))
    for site in (declaring(model, CUT - 30), SITE):
        assert not raised(events_of(trained, table, site), "sensor", *DAMAGE)


def test_declaring_a_re_zero_afterwards_clears_its_alarm(model):
    table, monitor = changed(model, [0], 20, days=14), Monitor(SITE, model)
    assert raised(monitor.read(*long_form(table.rows(CUT, ONSET + 72))), "shift")
    monitor = Monitor(declaring(model, ONSET), model, snapshot=monitor.snapshot())
    events = monitor.read(*long_form(table.rows(start=ONSET + 72)))
    assert [(event.kind, event.state) for event in events if event.kind != "system"] == [("shift", "cleared")]


@pytest.mark.parametrize("hours", [10, 100])
def test_an_accepted_baseline_is_journalled_and_watched_from(model, hours):
    table, monitor = changed(model, [0], 6, days=20), Monitor(SITE, model)
    monitor.read(*long_form(table.rows(CUT, ONSET + hours)))
    with pytest.raises(InputError, match="why"):
        monitor.command(Command("accept", NAME, who="engineer"))
    (event,) = monitor.command(Command("accept", NAME, who="engineer", why="bearing replaced"))
    assert (event.state, event.listed, event.why) == ("cleared", False, "bearing replaced")
    again = changed(model, [0], 1, table=table, onset=ONSET + 24 * 18, days=20)
    (event,) = raised(monitor.read(*long_form(again.rows(start=ONSET + hours))), *DAMAGE)
    assert event.time > ONSET_TIME + 18 * DAY


def test_thresholds_follow_the_budgets(model):
    fit = model.manifest.detectors.baselines[-1].tests[STEP.name]
    usual = thresholds(STEP, fit, AlarmSettings())
    assert (thresholds(STEP, fit, AlarmSettings(advisories_per_channel_year=0.01))[0] > usual[0]).any()
    many = fit.model_copy(update={"spread": np.tile(fit.spread, 100)})
    crowded = thresholds(STEP, many, AlarmSettings())[..., :6]
    np.testing.assert_allclose(crowded[0], usual[0])
    assert (crowded[1:] > usual[1:]).all()


def test_commissioning_foretells_what_is_found(model):
    report = model.manifest.detectors.commissioning
    assert report.rate < report.rate_bound
    for column, channel in enumerate(report.channels):
        for share, expected in ((1.2, [channel.channel]), (0.4, [])):
            table = changed(model, [column], share * channel.step / channel.swing, days=1)
            assert [event.channel for event in raised(events_of(model, table), *DAMAGE)] == expected


@pytest.mark.parametrize(("days", "step"), [(2, HOUR // 6), (7, HOUR // 2), (60, 6 * HOUR), (200, DAY)])
def test_short_and_slow_records_still_find_a_great_step(train, days, step):
    table = simulate(days=2 * days + 10, targets=1, drivers=1, step=step)
    cut = days * DAY // step
    model = train(table, cut=cut)
    table.values[cut + 6 :, 0] += 30 * model.manifest.detectors.swing[0]
    assert raised(replay(SITE, model, None, table, int(table.times[cut])), *DAMAGE)
