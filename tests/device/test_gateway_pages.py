import http.client
import socket
from contextlib import closing

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from browser import open_page
from edgeshm.errors import InputError
from edgeshm.forecast import Forecast
from edgeshm.readings import Channel
from edgeshm.readings.time import HOUR
from edgeshm_device.console import serving
from edgeshm_device.console.live import _layers
from edgeshm_device.mqtt.embedded import free_port
from edgeshm_device.outputs.metrics import metrics
from edgeshm_device.storage.log import KeptForecast
from gateway_rig import LIMITS, START, at

ODD_NAME = '<img src=x> "1"'


def get(port, path, method="GET", **headers):
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as server:
        server.request(method, path, headers=headers)
        answer = server.getresponse()
        return answer.status, answer.read().decode()


def test_the_status_page_shows_alarms_forecasts_and_sensors_on_a_phone(rig, model_folder, bridge):
    pytest.importorskip("playwright")
    port, target, rows = free_port(), bridge.names[0], bridge.rows(24 * 48, 25 * 48)
    limit = float(rows.values[:, 0].min() - 1)
    limits = f"[channels.'{target}']\nlimits = [{{ level = 2, above = {limit} }}]"
    rig.configure(f"[status_page]\nport = {port}\n[channels.'{ODD_NAME}']\n{limits}")
    rig.start(model_folder).send_rows(rows)
    rig.until(
        lambda: rig.gateway.durable.newest_forecast and rig.gateway.durable.newest_forecast.origin == rows.times[-1]
    )
    with serving(rig.gateway.view, rig.site.status_page), open_page(f"http://127.0.0.1:{port}/") as page:
        assert "above its level 2 limit" in page.inner_text("#alarms")
        chart = page.locator(".card").first
        assert all(words in chart.inner_text() for words in (target, "90% band", "forecast", "level 2"))
        assert chart.locator("path.area").bounding_box()["width"] > 100
        assert "no usable reading" in page.locator("#sensors tr", has_text=ODD_NAME).inner_text()


def test_metrics_parse_and_the_server_is_read_only_and_local(rig):
    port = free_port()
    rig.configure(f"{LIMITS}[status_page]\nport = {port}")
    rig.start().read(0, **{"S1": 150, ODD_NAME: 2})
    rig.await_event("limit")
    with serving(rig.gateway.view, rig.site.status_page):
        families = text_string_to_metric_families(get(port, "/metrics")[1])
        samples = {(one.name, *one.labels.values()): one.value for family in families for one in family.samples}
        assert samples["edgeshm_readings_total",] == 2
        assert samples["edgeshm_reading", ODD_NAME] == 2
        assert samples["edgeshm_alarm_level", "S1", "limit"] == 3
        assert get(port, "/?page=99")[0] == 200
        assert get(port, "/gateway.db")[0] == 404
        assert get(port, "/", "POST")[0] == 501
        assert get(port, "/", Host="rebound.invalid")[0] == 421


def test_a_port_in_use_raises_an_alarm_and_stops_nothing(rig):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        rig.configure(f"{LIMITS}[status_page]\nport = {taken.getsockname()[1]}")
        assert "Cannot listen" in rig.spawn().await_event("system", channel="status page")["message"]


def test_pages_set_readings_against_limits_as_the_alarms_do(rig, tmp_path):
    rig.configure(
        f"""[channels.S1]
        valid = [-350, 350]
        offsets = [{{ time = {at(1)}, offset = -400 }}]
        limits = [{{ above = 300, below = -300, on_delay = "1min" }}]"""
    )
    rig.start()
    for step, value in enumerate([10, 425, -9999]):
        rig.read(step, S1=value)
    rig.await_stored(3)
    rig.command("report", "-o", tmp_path / "page.html")
    extremes = (tmp_path / "page.html").read_text("utf-8").split('id="extremes"')[1].split("</table>")[0]
    assert all(shown in extremes for shown in (">10.00 ", ">25.00 ", ">within<"))
    view = rig.gateway.view()
    read, _, *limits = _layers(view, "S1", view.readings(), -400)
    assert ([line.y for line in limits], np.nanmin(read.y)) == ([700, 100], 10)
    assert b'edgeshm_reading{channel="S1"} NaN' in metrics(view)


def test_the_monthly_page_gives_known_figures(rig, tmp_path):
    pytest.importorskip("playwright")
    hours = np.arange(-48, 31 * 24)  # from 28 February into April; S1 climbs 0.1 a day, and S2 misses 93 hours
    values = [
        {"S1": 150 if hour == 500 else hour / 240, "S2": None if 100 <= hour < 193 else 1} for hour in hours.tolist()
    ]
    rig.start().send([{"time": at(6 * int(hour)), "values": row} for hour, row in zip(hours, values, strict=True)])
    rig.await_stored(2 * len(hours) - 93)
    truth = np.arange(1, 25)[:, None] / 240
    upper = np.where(np.arange(24)[:, None] < 18, truth + 1, truth - 0.5)
    made = Forecast(START, HOUR, (Channel("S1"),), truth - 1, truth + 0.05, upper)
    rig.gateway.durable._log(KeptForecast.of(made).to_entry())
    rig.command("alarms", "acknowledge", "S1", "--who", "<b>engineer", "--why", "a lorry")
    rig.command("report", "-o", tmp_path / "march.html")
    with open_page((tmp_path / "march.html").as_uri()) as page:

        def row(table, channel):
            return page.locator(f"#{table} tr", has_text=channel).first.inner_text().split()

        assert page.inner_text("h1") == "test: March 2026"
        assert row("availability", "S2") == ["S2", "87.5%", "651"]
        assert " ".join(row("extremes", "S1")).endswith("150.0 mm 2026-03-22 20:00 level 3 above 100 past level 3")
        assert row("skill", "S1") == ["S1", "0.0500", "mm", "0.100", "mm", "0.50", "75%"]
        assert "Acknowledged by <b>engineer: a lorry" in " ".join(row("alarms", "S1"))
    with pytest.raises(InputError, match="no valid readings for May 2025"):
        rig.command("report", "-o", tmp_path / "may.html", "--month", "2025-05")
