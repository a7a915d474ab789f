from datetime import timedelta

import openpyxl
import pytest

from edgeshm.errors import InputError
from edgeshm.forecast.weather_archive import read_archive
from edgeshm.readings.time import HOUR, from_datetime
from edgeshm.site import Site
from logger_files import START, moments, save

POINTS = [
    (issued, time, lead + 0.5)
    for issued in moments(3, step=timedelta(hours=6))
    for lead, time in enumerate(moments(30, issued))
]


def archive(path, zone=None, **files):
    return read_archive(path, Site(files=files).files, zone)


def rows(template, points=POINTS):
    return [template.format(*point) for point in points]


def assert_whole(issues, zone):
    start = from_datetime(START, zone)
    assert [issue.issued for issue in issues] == [start, start + 6 * HOUR, start + 12 * HOUR]
    for issue in issues:
        assert ((issue.times - issue.issued) / HOUR + 0.5).tolist() == issue.values.tolist()
        assert len(issue.values) == 30


@pytest.mark.parametrize("zone", [None, "Asia/Shanghai"])
@pytest.mark.parametrize(
    "lines",
    [
        ["issued,time,value", *rows("{0},{1},{2}")],
        [
            "issued,time,value",
            *rows("{0},{1},{2}", POINTS[::-1]),
            *rows("{0},{1},99", POINTS[:5]),
            "2025-05-01,2025-05-01,",
        ],
        [
            "Forecasts",
            "",
            "Time;Source;Value (°C);ISSUED",
            *(r.replace(".", ",") for r in rows("{1:%d/%m/%Y %H:%M};x;{2};{0:%d/%m/%Y %H:%M}")),
        ],
    ],
    ids=["tidy", "unsorted with repeats and blanks", "from a German spreadsheet"],
)
def test_an_archive_is_grouped_by_issue(tmp_path, lines, zone):
    assert_whole(archive(save(tmp_path, lines), zone), zone)


def test_a_workbook_with_a_notes_sheet(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Forecasts for the north span"])
    sheet = book.create_sheet()
    for row in [("issued", "time", "value"), *POINTS]:
        sheet.append(row)
    book.save(tmp_path / "weather.xlsx")
    assert_whole(archive(tmp_path / "weather.xlsx"), None)


def test_zoned_stamps_need_zoned_readings(tmp_path):
    epochs = [(from_datetime(issued, None) // 10**6, time, value) for issued, time, value in POINTS]
    path = save(tmp_path, ["issued,time,value", *rows("{0},{1:%FT%T}Z,{2}", epochs)])
    assert_whole(archive(path, "Asia/Shanghai"), "UTC")
    with pytest.raises(InputError, match="`timezone`"):
        archive(path)


def test_doubts_and_missing_columns_are_refused_with_the_fix(tmp_path):
    with pytest.raises(InputError, match="no column `issued`"):
        archive(save(tmp_path, ["run,time,value", *rows("{0},{1},{2}")]))
    path = save(tmp_path, ["issued,time,value", *rows("{0:%d/%m/%Y %R},{1:%d/%m/%Y %R},{2}", POINTS[:2])])
    with pytest.raises(InputError, match="`date_order"):
        archive(path)
    assert archive(path, date_order="dmy")[0].issued == from_datetime(START, None)
