import numpy as np
import pytest
from pydantic import ValidationError

from edgeshm.monitor import Monitor
from edgeshm.readings.time import DAY, HOUR, MINUTE, SECOND
from edgeshm_train.simulation import START
from monitor_rig import feed, limited, raised, site_with, states

THREE_LEVELS = [{"level": level, "above": 10 * level, "below": -10 * level} for level in (1, 2, 3)]


def test_a_limit_is_raised_at_once_and_says_what_was_read():
    up, down = feed(limited({"level": 2, "above": 120}), [100, 120, 120.004, 125, 119])
    assert states([up, down]) == [("raised", 2), ("cleared", 2)]
    assert (up.time, up.value, up.expected) == (START + 20 * MINUTE, 120.004, 120)
    assert up.message == "S1 read 120.004 με, above its level 2 limit of 120 με."


def test_a_limit_says_what_the_temperature_and_the_other_channels_were_doing():
    limits = {"limits": [{"above": 1}]}
    monitor = Monitor(site_with({"a": limits, "b": limits, "deck": {"unit": "°C"}}))
    a, b = monitor.read([START] * 3 + [START + 10 * MINUTE] * 2, [0, 1, 2, 0, 1], [0, 0, 21.5, 2, 2])
    assert a.message.endswith("of 1; deck was 21.5 °C; no other channel is past a limit.")
    assert b.message.endswith("; 1 other channel is past a limit.")


def test_levels_rise_one_event_at_a_time_and_clear_once():
    assert states(feed(limited(*THREE_LEVELS), [0, 11, 21, 31, 21, 11, 0])) == [
        *(("raised", level) for level in (1, 2, 3)),
        ("cleared", 3),
    ]
    assert states(feed(limited(*THREE_LEVELS), [0, -35, 0])) == [("raised", 3), ("cleared", 3)]


def test_deadband_holds_the_alarm():
    events = feed(limited({"above": 10, "deadband": 2}), [11, 9, 11, 8.5, 8])
    assert [(event.state, event.value) for event in events] == [("raised", 11), ("cleared", 8)]


def test_delays_need_an_unbroken_spell():
    monitor = limited({"above": 10, "on_delay": "2s", "off_delay": "2s"})
    events = feed(monitor, [11, 11, 0, 11, 11, 11, 0, 0, 11, 0, 0, 0], every=SECOND)
    assert [(event.state, (event.time - START) // SECOND) for event in events] == [("raised", 5), ("cleared", 11)]


def test_a_chattering_reading_does_not_flood():
    events = feed(limited({"above": 10}), [11, 9] * 1000 + [0] * 700, every=SECOND)
    assert [event.state for event in events] == ["raised", "cleared"] * 3
    assert len(feed(limited({"above": 10, "off_delay": "0s"}), [11, 9] * 50, every=SECOND)) == 100


def test_repeated_passes_escalate():
    monitor = limited({"above": 10, "escalate": {"count": 3, "within": "1h"}})
    events = feed(monitor, [11, 0, 11, 0, 11, 0] + [0] * 6 + [11])
    assert [event.level for event in raised(events, "limit")] == [1, 1, 2, 1]


@pytest.mark.parametrize("every", [SECOND, MINUTE, HOUR])
def test_a_rate_limit_means_the_same_at_any_sampling_rate(every):
    minutes = np.arange(0, 3 * HOUR + 1, every) / MINUTE
    assert not feed(limited({"change": 5, "per": "10min"}), 0.4 * minutes, every=every)
    assert states(feed(limited({"change": 5, "per": "10min"}), -0.6 * minutes, every=every)) == [("raised", 1)]


def test_an_impossible_reading_is_a_sensor_alarm_and_leaves_the_limit_as_it_was():
    events = feed(limited({"above": 10}, valid=[-100, 100]), [11, -500, 11, 0, 9999])
    assert [(event.kind, event.state) for event in events] == [
        ("limit", "raised"),
        ("sensor", "raised"),
        ("sensor", "cleared"),
        ("limit", "cleared"),
        ("sensor", "raised"),
    ]


def test_a_declared_offset_keeps_the_limit_on_the_first_scale():
    monitor = limited({"above": 10}, offsets=[{"time": "2025-04-01T00:15:00", "offset": -1000}])
    assert [event.value for event in feed(monitor, [5, 5, 1005, 1011])] == [11]


def test_a_backfill_is_reported_once_and_stays_listed():
    monitor = limited({"level": 3, "above": 10})
    feed(monitor, [0, 0], at=1000)
    assert states(feed(monitor, [11, 0] * 200)) == [("raised", 3), ("cleared", 3)]
    assert [alarm.active for alarm in monitor.standing()] == [False]
    feed(monitor, [0] * 20, at=1002)
    assert not feed(monitor, [11, 0] * 200)


def test_a_backfill_never_clears_a_live_alarm():
    monitor = limited(*THREE_LEVELS)
    feed(monitor, [11], at=1000)
    assert states(feed(monitor, [0, 11, 0, 31, 0])) == [("raised", 3)]
    assert monitor.standing()[0].active
    assert states(feed(monitor, [0], at=1001)) == [("cleared", 3)]


@pytest.mark.parametrize("wild", [0, START + 74 * 365 * DAY])
def test_a_wild_stamp_is_checked_but_moves_nothing(wild):
    monitor = limited({"above": 10})
    feed(monitor, [0, 0, 0])
    before = monitor.time, monitor.origin
    assert [event.time for event in raised(monitor.read([wild], [0], [11]), "limit")] == [wild]
    assert (monitor.time, monitor.origin) == before
    feed(monitor, [0], at=3)
    assert states(feed(monitor, [11], at=4)) == [("raised", 1)]
    assert not monitor.read([wild + 1], [0], [0])


def test_a_changed_limit_clears_its_alarm_and_an_unchanged_one_stays():
    monitor = Monitor(site_with({name: {"limits": [{"above": 10}]} for name in "ab"}))
    monitor.read([START] * 2, [0, 1], [11, 11])
    changed = site_with({"new": {}, "b": {"limits": [{"above": 10}]}, "a": {"limits": [{"above": 20}]}})
    monitor = Monitor(changed, snapshot=monitor.snapshot())
    assert [(event.channel, event.state) for event in monitor.resume()] == [("a", "cleared")]
    assert not feed(monitor, [11], at=1, column=monitor.column("b"))
    assert states(feed(monitor, [0], at=2, column=monitor.column("b"))) == [("cleared", 1)]


@pytest.mark.parametrize(
    "limit",
    [
        {},
        {"above": 1, "below": 2},
        {"change": 1},
        {"above": 1, "change": 1, "per": "1h"},
        {"above": 1, "level": 4},
        {"above": 1, "below": -1, "deadband": 1},
        {"above": 1, "level": 3, "escalate": {"count": 2, "within": "1h"}},
    ],
)
def test_a_limit_that_cannot_work_is_refused(limit):
    with pytest.raises(ValidationError):
        limited(limit)


def live(monitor, values):
    """Readings from the start, with the ticks that pass between them."""
    return [e for at, value in enumerate(values) for e in feed(monitor, [value], at=at) + monitor.tick(10 * MINUTE)]


def test_a_clock_set_back_by_hours_does_not_silence_a_limit():
    monitor = limited({"level": 3, "above": 100})
    feed(monitor, [0, 0], at=48)
    times = [event.time for event in raised(live(monitor, [500] * 13), "limit")]
    assert times == [START, START + HOUR, START + 2 * HOUR]


def test_delays_start_afresh_when_time_has_gone_back():
    rising, falling = limited({"above": 100, "on_delay": "15min"}), limited({"above": 100, "off_delay": "15min"})
    feed(rising, [0, 0, 500], at=5000)
    feed(falling, [0, 500, 0], at=5000)
    for monitor, value in ((rising, 500), (falling, 0)):
        live(monitor, [value] * 40)
        assert any(alarm.active for alarm in monitor.standing() if alarm.event.kind == "limit") == bool(value)


def test_limits_go_on_without_the_model_that_knew_the_zone():
    monitor = limited({"above": 100}, offsets=[{"time": "2020-01-01T00:00+08:00", "offset": 60}])
    assert states(feed(monitor, [30, 50])) == [("raised", 1)]


@pytest.mark.parametrize("limit", [{"above": 100}, {"above": 50, "below": -120}])
def test_a_limit_that_no_valid_reading_could_pass_is_refused(limit):
    with pytest.raises(ValidationError, match="inside `valid`"):
        limited(limit, valid=[-100, 100])
