import re
from html.parser import HTMLParser

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from browser import open_page
from edgeshm.pages import number, render
from edgeshm.pages.charts import Band, Level, Line, Span, chart, strip, time_chart, time_ticks, value_ticks
from edgeshm.readings.stamps import parse_time
from edgeshm.readings.time import DAY, HOUR, MINUTE, to_datetime

MARKUP = '"><script>alert(1)</script>应变'
START = parse_time("2026-03-01T00:00", None)
quick = settings(max_examples=100, derandomize=True, deadline=None)


def outlines(figure):
    found = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tag == "path" and found.append(dict(attributes)["d"])
    parser.feed(figure)
    return found


def test_a_users_text_stays_text_in_a_browser(tmp_path):
    template = tmp_path / "template.html"
    template.write_text(
        '{% extends "base.html" %}{% block title %}{{ name }}{% endblock %}{% block body %}{{ figure }}{% endblock %}'
    )
    figure = chart([Line(MARKUP, [0, 1], [0, 1])], title=MARKUP, unit=MARKUP, x_unit="<i>")
    (tmp_path / "page.html").write_text(render(template, name=MARKUP, figure=figure), "utf-8")
    with open_page((tmp_path / "page.html").as_uri()) as page:
        assert page.locator("script, i").count() == 0
        assert page.inner_text("h1") == page.inner_text("figcaption b") == page.inner_text(".key") == MARKUP


def test_a_long_series_is_thinned_but_keeps_its_one_spike():
    values = np.zeros(200_000)
    values[77_777] = 1
    figure = time_chart([Line("", START + np.arange(len(values)) * MINUTE, values)], None)
    heights = re.findall(r"\d+ (\d+)", outlines(figure)[0])
    assert len(figure) < 8000
    assert len(set(heights)) == 2


def test_a_gap_breaks_lines_and_bands():
    values = np.array([1, 2, np.nan, 3, 4])
    figure = chart([Line("", range(5), values), Band("", range(5), values - 1, values + 1)])
    assert [outline.count("M") for outline in outlines(figure)] == [2, 2]


def test_a_strip_shows_one_missing_step_in_a_year():
    present = np.ones(50_000, bool)
    whole = strip(present)
    present[30_000] = False
    assert strip(present) != whole


@quick
@given(st.lists(st.floats(width=32), max_size=30))
def test_any_values_are_drawn_inside_the_chart(values):
    x = np.arange(len(values))
    figure = chart([Line("", x, values), Line("", x, values, style="dots"), Level("", 0), Span("", 0, 0)])
    assert all(0 <= int(place) <= 1000 for outline in outlines(figure) for place in re.findall(r"-?\d+", outline))


@quick
@given(st.floats(-1e5, 1e5), st.floats(1e-3, 1e5))
def test_value_labels_say_where_they_stand(low, width):
    ticks = value_ticks(low, low + width)
    assert 1 <= len(ticks) <= 6
    assert all(float(label) == pytest.approx(value, abs=width / 1000) for value, label in ticks)


@quick
@given(st.integers(0, 365 * DAY), st.integers(5 * MINUTE, 3 * DAY) | st.integers(DAY, 3000 * DAY))
def test_time_labels_are_few_and_inside_the_axis(offset, length):
    times = [time for time, _ in time_ticks(START + offset, START + offset + length, "Europe/Berlin")]
    assert 1 <= len(times) <= 6
    assert START + offset <= min(times) <= max(times) <= START + offset + length


def test_date_labels_stay_on_midnight_across_daylight_saving():
    start = parse_time("2026-03-27T03:00", "Europe/Berlin")
    assert {
        to_datetime(time, "Europe/Berlin").hour for time, _ in time_ticks(start, start + 100 * HOUR, "Europe/Berlin")
    } == {0}


@pytest.mark.parametrize(
    ("value", "text"), [(0.012345, "0.0123"), (-2253.677, "-2,254"), (0, "0"), (np.nan, "–"), (None, "–")]
)
def test_numbers_keep_three_digits(value, text):
    assert number(value) == text
