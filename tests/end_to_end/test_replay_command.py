import json
from dataclasses import replace

import pytest

from browser import open_page
from edgeshm.files.writing import write_table


@pytest.fixture(scope="module")
def replayed(edgeshm, model_folder, bridge, tmp_path_factory):
    folder = tmp_path_factory.mktemp("replay")
    values = bridge.values.copy()
    values[26 * 48 :, 0] += 150
    write_table(replace(bridge, values=values), folder / "damaged.csv")
    limit = values[: 26 * 48, 0].max() + 20
    (folder / "site.toml").write_text(f'name = "<b>span</b>"\n[channels.strain-1]\nlimits = [{{ above = {limit} }}]')
    options = ("--from", "2025-04-25T00:00", "--config", folder / "site.toml", "--timeline", folder / "page.html")
    return folder, edgeshm("replay", model_folder, folder / "damaged.csv", "-o", folder / "events.jsonl", *options)


def test_replay_writes_events_and_prints_a_summary(replayed):
    folder, done = replayed
    events = [json.loads(line) for line in (folder / "events.jsonl").read_text().splitlines()]
    assert {("strain-1", "limit"), ("strain-1", "shift")} <= {(event["channel"], event["kind"]) for event in events}
    assert min(event["time"] for event in events) >= "2025-04-25"
    assert len({event["id"] for event in events}) == len(events)
    assert "1 shift" in done.stdout


def test_the_timeline_fits_a_phone_and_keeps_names_as_text(replayed):
    with open_page((replayed[0] / "page.html").as_uri()) as page:
        assert page.inner_text("h1") == "Alarm timeline: <b>span</b>"
        assert "was expected" in page.inner_text("#alarms")


def test_a_start_after_the_readings_is_refused(edgeshm, model_folder, bridge_csv):
    assert "earlier --from" in edgeshm("replay", model_folder, bridge_csv, "--from", "2031-01-01", expect=2).stderr
