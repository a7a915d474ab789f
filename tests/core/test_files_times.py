from datetime import datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from edgeshm.errors import InputError
from edgeshm.files import read_files
from edgeshm.readings.time import HOUR, MINUTE
from edgeshm.site import Site
from logger_files import moments, noted_lines, read, save, stamps

TIMES = moments(120, step=timedelta(minutes=30))


def log(folder, header, spell, times=TIMES, name="log.csv"):
    spelled = [spell(time) if callable(spell) else time.strftime(spell) for time in times]
    return save(folder, [f"{header},S1"] * bool(header) + [f"{t},{n}.25" for n, t in enumerate(spelled)], name)


def epoch(time):
    return int(time.replace(tzinfo=timezone.utc).timestamp())


def serial(time):
    return (time - datetime(1899, 12, 30)) / timedelta(days=1)


def midnight_as_24(pattern):
    def spell(time):
        late = time.hour == time.minute == 0
        return (time - timedelta(days=1)).strftime(pattern.replace("%H", "24")) if late else time.strftime(pattern)

    return spell


SPELLINGS = [
    ("time", "%Y-%m-%dT%H:%M:%S.000"),
    ("time", "%Y/%m/%d %H:%M"),
    ("time", "%d/%m/%Y %H:%M"),
    ("time", "%m/%d/%y %I:%M:%S %p"),
    ("time", lambda t: f"{t.month}/{t.day}/{t.year} {t.hour % 12 or 12}:{t:%M}\u202f{t:%p}"),
    ("time", "%d.%m.%Y %H:%M"),
    ("time", "%d.%m.%y %H.%M.%S"),
    ("time", "%y-%m-%d %H:%M"),
    ("time", "%d-%b-%Y %H:%M:%S"),
    ("time", '"%a, %B %d, %Y %I:%M %p"'),
    ("时间", "%Y年%m月%d日 %H时%M分"),
    ("时间", "%Y年%m月%d日%H:%M:%S"),
    ("时间", lambda t: f"{t:%Y/%m/%d} {'下午' if t.hour > 11 else '上午'} {t:%I:%M:%S}"),
    ("time", "%Y%m%dT%H%M%S"),
    ("time", "%Y%m%d%H%M%S"),
    ("time", "%Y%m%d%H%M"),
    ("time", lambda t: t.strftime("%F %T" if t.hour or t.minute else "%F")),
    ("time", midnight_as_24("%F %H:%M")),
    ("Date,Time", "%d/%m/%Y,%H:%M:%S"),
    ("Time,Date", "%I:%M %p,%Y-%m-%d"),
    ("Date,Time,Half", "%m/%d/%Y,%I:%M,%p"),
    ("Date,Time", "%F 00:00:00,%T"),
    ("Date,Time", midnight_as_24("%F,%H:%M")),
    ("Date,Time", lambda t: f"{t:%F},{t.hour * 100 + t.minute}"),
    ("Date,Time", "%Y%m%d,%H:%M"),
    ("Date,Time", "%Y%m%d,%H%M%S"),
    ("Date,Hour", lambda t: f"{t:%F},{t.hour + t.minute / 60}"),
    ("Date,Time", lambda t: f"{int(serial(t))},{serial(t) % 1}"),
    ("Date,Time", lambda t: f"{int(serial(t))},{t:%T}"),
    ("Year,Month,Day,Hour,Minute", "%Y,%m,%d,%H,%M"),
    ("Day,Month,Year,Time", "%d,%m,%Y,%H:%M"),
    ("Year,DOY,hhmm", lambda t: f"{t:%Y},{t:%j},{t.hour * 100 + t.minute}"),
    ("", midnight_as_24("101,%Y,%j,%H%M")),
    ("", "%Y,%m,%d,%H,%M,%S"),
    ("time", lambda t: f"{serial(t):.5f}"),
    ("x", serial),
    ("timestamp", epoch),
    ("t", lambda t: epoch(t) * 1000),
    ("time", lambda t: epoch(t) * 10**9),
]


@pytest.mark.parametrize(("header", "spell"), SPELLINGS)
def test_every_spelling_gives_the_same_times(tmp_path, header, spell):
    table = read(log(tmp_path, header, spell)).table
    assert [stamp[:19] for stamp in stamps(table)] == [time.isoformat() for time in TIMES]
    assert table.values[:, -1].tolist() == [n + 0.25 for n in range(len(TIMES))]


def test_site_toml_describes_any_other_time(tmp_path):
    expected = [time.isoformat() for time in TIMES]
    assert stamps(read(log(tmp_path, "at", "%H-%M on %j/%Y"), time_format="%H-%M on %j/%Y").table) == expected
    path = log(tmp_path, "c,b,a", "%H%M,%j,%Y")
    assert stamps(read(path, time=["a", "b", 1], time_format="year-day-hhmm").table) == expected
    path = log(tmp_path, "time (min)", lambda time: (time - TIMES[0]) // timedelta(minutes=1))
    assert stamps(read(path, start=TIMES[0]).table) == expected


@pytest.mark.parametrize(
    "times",
    [moments(12, datetime(2025, 3, 4)), moments(8, datetime(2025, 3, 4, 9), timedelta(days=1))],
    ids=["one day", "daily readings"],
)
def test_day_and_month_in_doubt_stop_the_reading_until_set(tmp_path, times):
    path = log(tmp_path, "time", "%d/%m/%Y %H:%M", times)
    with pytest.raises(InputError, match=r"cannot be told apart.*`date_order"):
        read(path)
    assert stamps(read(path, date_order="dmy").table)[0][:10] == "2025-03-04"
    assert stamps(read(path, date_order="mdy").table)[0][:10] == "2025-04-03"


@pytest.mark.parametrize("pattern", ["%d/%m/%Y %H:%M", "%m/%d/%Y %H:%M"])
def test_readings_through_midnight_or_a_fellow_file_settle_the_order(tmp_path, pattern):
    record = read(log(tmp_path, "time", pattern, moments(60, datetime(2025, 3, 4))))
    assert stamps(record.table)[0] == "2025-03-04T00:00:00"
    assert "date_order" in record.notes.summary()[0]
    one, other = (log(tmp_path, "time", pattern, moments(9, datetime(2025, 3, day)), f"{day}.csv") for day in (4, 25))
    assert stamps(read(one, other).table)[0] == "2025-03-04T00:00:00"


def test_mixed_or_wrongly_set_date_orders_are_refused(tmp_path):
    with pytest.raises(InputError, match="mixes date orders"):
        read(save(tmp_path, ["time,S1", "13/03/2025 10:00,1", "03/14/2025 10:00,2"]))
    with pytest.raises(InputError, match="not a valid date with the month first"):
        read(log(tmp_path, "time", "%d/%m/%Y %H:%M"), date_order="mdy")


@pytest.mark.parametrize(
    ("header", "pattern", "first"),
    [
        ("time", "%FT%TZ", "2025-03-12T22:00:00+00:00"),
        ("time", "%F %T+05:30", "2025-03-12T22:00:00+05:30"),
        ("time", "%Y/%m/%d %T -0800", "2025-03-12T22:00:00-08:00"),
        ('"Date Time, GMT-08:00"', "%F %T", "2025-03-12T22:00:00-08:00"),
        ("time", "%F %T CET", "2025-03-12T22:00:00+01:00"),
        ("time_utc", "%F %T", "2025-03-12T22:00:00+00:00"),
        ("Timezone,Europe/Amsterdam\nDate-and-time", "%F %T", "2025-03-12T22:00:00+01:00"),
    ],
)
def test_a_stated_zone_is_kept_and_converted_to_the_sites(tmp_path, header, pattern, first):
    path = log(tmp_path, header, pattern)
    assert stamps(read(path).table)[0] == first
    in_tokyo = datetime.fromisoformat(first).astimezone(ZoneInfo("Asia/Tokyo")).isoformat()
    assert stamps(read(path, timezone="Asia/Tokyo").table)[0] == in_tokyo


def test_zoned_and_unzoned_times_mix_only_with_a_site_zone(tmp_path):
    paths = log(tmp_path, "time", "%F %T", TIMES[:9], "a.csv"), log(tmp_path, "time", "%FT%T+08:00", TIMES[9:], "b.csv")
    with pytest.raises(InputError, match="`timezone`"):
        read(*paths)
    assert set(np.diff(read(*paths, timezone="Asia/Shanghai").table.times)) == {30 * MINUTE}


@pytest.mark.parametrize("day", [datetime(2025, 3, 29), datetime(2025, 10, 25)])
@pytest.mark.parametrize("minutes", [10, 60])
@pytest.mark.parametrize("direction", [1, -1])
def test_daylight_saving_leaves_no_gap_and_loses_no_row(tmp_path, day, minutes, direction):
    real = moments(300, day.replace(tzinfo=timezone.utc), timedelta(minutes=minutes))
    local = [time.astimezone(ZoneInfo("Europe/Berlin")) for time in real][::direction]
    table = read(log(tmp_path, "time", "%F %T", local), timezone="Europe/Berlin").table
    assert set(np.diff(table.times)) == {minutes * MINUTE}
    assert table.values[::direction, 0].tolist() == [n + 0.25 for n in range(300)]


def test_a_logger_that_ignores_daylight_saving_is_noticed(tmp_path):
    path = log(tmp_path, "time", "%F %T", moments(60, datetime(2025, 3, 29)))
    with pytest.raises(InputError, match=r"line 28: 2025-03-30T02:00:00 does not exist.*`timezone"):
        read(path, timezone="Europe/Berlin")
    assert set(np.diff(read_files([path], Site(timezone="Europe/Berlin", files={"timezone": "+01:00"})).times)) == {
        HOUR
    }


def test_stray_and_impossible_times_are_dropped_with_their_lines(tmp_path):
    lines = ["time,S1", *(f"{time},1.5" for time in TIMES)]
    lines[1], lines[20], lines[30] = "2025-03-12 2x:00,2", "1970-01-01 00:00:00,2", "2099-01-01 00:00:00,2"
    lines[40], lines[50] = "2025-02-30 00:00:00,2", ",2"
    path = save(tmp_path, lines)
    record = read(path)
    assert noted_lines(record, "far from") == [(21, 21), (31, 31)]
    assert noted_lines(record, "readable time") == [(2, 2), (41, 41), (51, 51)]
    assert record.table.values.tolist() == [[1.5]] * (len(TIMES) - 5)
    assert stamps(read(path, keep_strays=True).table)[0] == "1970-01-01T00:00:00"


def test_an_earlier_campaign_is_no_stray(tmp_path):
    assert len(read(log(tmp_path, "time", "%F %T", moments(10, datetime(2021, 1, 1)) + TIMES)).table.times) == 130
