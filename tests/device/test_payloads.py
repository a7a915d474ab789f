import json
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgeshm.errors import InputError
from edgeshm.readings.stamps import parse_time
from edgeshm.readings.time import HOUR, SECOND
from edgeshm.readings.validity import ErrorCodes
from edgeshm.site import Site, load_site
from edgeshm_device.inputs.formats import READERS
from edgeshm_device.inputs.payloads import PayloadDecoder
from edgeshm_device.mqtt import level
from edgeshm_device.mqtt.link import Message

TEN = parse_time("2026-01-05T10:00:00", None)
NOW = TEN + HOUR
OWN = "edgeshm/site/readings"


def decode(payload, topic=OWN, *, zone=None, retained=False, **site):
    if not isinstance(payload, bytes):
        payload = json.dumps(payload).encode()
    return PayloadDecoder(Site.model_validate(site), zone).decode(Message(topic, payload, retained), NOW)


def rows(decoded):
    return [(row.stamp.time, row.values) for row in decoded.rows]


@pytest.mark.parametrize(
    "time",
    [
        "2026-01-05T10:00:00",
        "2026-01-05 10:00",
        "2026-01-05T10:00:00.000000400Z",
        "2026-01-05T18:00:00+08:00",
        "1767607200",
        "20260105100000",
        20260105100000,
        "1.7676072e9",
        "1767607200.0000000001",
        "2026-01-05T05:00:00−05:00",
        1767607200,
        1767607200.0,
        1767607200000,
        1767607200000000,
        1767607200000000000,
    ],
)
def test_every_spelling_of_a_time(time):
    assert rows(decode({"time": time, "values": {"a": 1, "b": None}})) == [(TEN, {"a": 1.0})]


def test_a_bad_value_or_time_costs_only_itself():
    good = {"time": 1767607200, "values": {"a": float("nan"), "b": "2.5", "c": 10**400, "d": True, "e": [1]}}
    decoded = decode([{"time": "soon", "values": {"a": 1}}, good])
    assert rows(decoded) == [(TEN, {"b": 2.5})]
    assert "'soon' is not a valid time" in decoded.fault


@pytest.mark.parametrize(
    ("payload", "said"),
    [
        (b"", "not JSON"),
        (b"\xff\xfe\x00", "not JSON"),
        (b"[" * 100_000, "recursion"),
        (b" " * 2_000_000, "max_payload_kb"),
        (b'{"values": 3}', "no object at `values`"),
        (b'{"values": {"a": 1}}', "stamp = true"),
        (b'{"time": 1e300, "values": {"a": 1}}', "out of range"),
        (b'{"time": "0001-01-01T00:00+10:00", "values": {"a": 1}}', "out of range"),
        (b'{"time": 1767607200, "values": {"a": Infinity}}', "not a finite number"),
    ],
    ids=range(9),
)
def test_junk_is_explained(payload, said):
    decoded = decode(payload)
    assert said in decoded.fault
    assert not any(row.values for row in decoded.rows)


def test_a_bare_number_is_stamped_only_where_allowed_and_never_when_retained():
    assert decode(7, f"{OWN}/a").fault
    assert rows(decode(7, f"{OWN}/a%2Fb", mqtt={"stamp": True})) == [(NOW, {"a/b": 7})]
    assert "retained" in decode(7, f"{OWN}/a", retained=True, mqtt={"stamp": True}).fault


CSIJSON = {
    "head": {"environment": {"station_name": "B1"}, "fields": [{"name": "Strain"}, {"name": "Note"}]},
    "data": [{"time": "2026-01-05T10:00:00", "no": 7, "vals": [12.5, "ok"]}],
}
GEOJSON = {
    "Properties": {"loggerID": "CR6", "observationNames": ["Strain"], "observations": {"2026-01-05T12:00:00Z": [12.5]}}
}
TELEGRAF = {"name": "bridge", "tags": {"sensor": "s1"}, "fields": {"strain": 12.5}, "timestamp": 1767607200}
TELEGRAF_SOURCE = {"records": "metrics", "time": "timestamp", "values": "fields", "device": "tags.sensor"}
THINGSBOARD = {"ts": 1767607200000, "values": {"strain": 12.5}}
LOGGERS = {
    "chirpstack": (
        {"values": "object", "device": "deviceInfo.deviceName"},
        {"time": "2026-01-05T10:00:00+00:00", "deviceInfo": {"deviceName": "t1"}, "object": {"tilt": {"x": 12.5}}},
        "t1/tilt.x",
    ),
    "things stack": (
        {"time": "received_at", "values": "uplink_message.decoded_payload", "device": "end_device_ids.device_id"},
        {
            "end_device_ids": {"device_id": "t1"},
            "received_at": "2026-01-05T10:00:00Z",
            "uplink_message": {"decoded_payload": {"tilt": 12.5}},
        },
        "t1/tilt",
    ),
    "thingsboard": ({"time": "ts", "values": "values"}, [THINGSBOARD], "strain"),
    "thingsboard gateway": ({"records": "*", "time": "ts", "values": "values"}, {"A": [THINGSBOARD]}, "A/strain"),
    "telegraf": (TELEGRAF_SOURCE, TELEGRAF, "s1/strain"),
    "telegraf batch": (TELEGRAF_SOURCE, {"metrics": [TELEGRAF]}, "s1/strain"),
    "flat": ({"device_level": 2}, {"time": 1767607200, "strain": 12.5, "ok": True}, "x/strain"),
    "csijson": ({"format": "csijson", "device": "head.environment.station_name"}, CSIJSON, "B1/Strain"),
    "geojson with a false Z": (
        {"format": "geojson", "device": "properties.loggerID", "timezone": "+02:00", "ignore_zone": True},
        GEOJSON,
        "CR6/Strain",
    ),
    "senml": (
        {"format": "senml"},
        [{"bn": "b1/", "bt": 1767607190, "bv": 10, "n": "note", "vs": "x"}, {"n": "strain", "t": 10, "v": 2.5}],
        "b1/strain",
    ),
    "senml relative": ({"format": "senml", "stamp": True}, [{"n": "strain", "t": -3600, "v": 12.5}], "strain"),
    "influx": (
        {"format": "influx", "device": "tags.sensor"},
        b'# note\nmy\\ bridge,sensor=s\\,1 note="a=1, \\"b\\"",micro\\ strain=12.5,ok=t 1767607200000000000\r\n',
        "s,1/micro strain",
    ),
    "influx seconds": ({"format": "influx", "time_unit": "s"}, b"b strain=125e-1 1767607200", "strain"),
}


@pytest.mark.parametrize(("source", "payload", "name"), LOGGERS.values(), ids=LOGGERS)
def test_loggers_own_formats(source, payload, name):
    decoded = decode(payload, "in/x", sources=[{"topic": "in/+", **source}])
    assert (rows(decoded), decoded.fault) == ([(TEN, {name: 12.5})], None)


@pytest.mark.parametrize(
    ("source", "payload", "said"),
    [
        ({}, {"time": 1, "x" * 150: [0] * 400_000}, "more than 10000 fields"),
        ({}, [{"time": 1, "a": 0}] * 52_000, "over 102400 readings"),
        ({"format": "csijson"}, CSIJSON | {"head": {"fields": [{"name": "x" * 9999}] * 2}}, "field names"),
    ],
    ids=["fields", "rows", "names"],
)
def test_small_payloads_cannot_swell_in_memory(source, payload, said):
    compact = json.dumps(payload, separators=(",", ":")).encode()
    assert said in decode(compact, "in", sources=[{"topic": "in", **source}]).fault


def test_the_manuals_examples_are_valid_settings(tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "mqtt.md").read_text("utf-8")
    (tmp_path / "site.toml").write_text(manual.split("```toml")[1].split("```")[0])
    site = load_site(tmp_path / "site.toml")
    assert {source.format for source in site.sources} == READERS.keys() - {"number"}
    message = Message("cs/v2/data/7/Ten/cj", json.dumps(CSIJSON).encode())
    assert rows(PayloadDecoder(site, None).decode(message, NOW)) == [(TEN - 8 * HOUR, {"Strain": 12.5})]


def test_fields_are_chosen_renamed_and_scaled():
    fields = {"a": {"channel": "S1", "scale": 2, "offset": -1}, "b": "S2"}
    source = {"topic": "in", "format": "influx", "fields": fields}
    decoded = decode(b"m a=3i,b=4u,battery=12 1767607200000000000", "in", sources=[source])
    assert rows(decoded) == [(TEN, {"S1": 5, "S2": 4})]
    assert "none of its fields" in decode(b"m battery=12 1", "in", sources=[source]).fault


def test_a_number_is_named_by_its_topic():
    source = {"topic": "t/#", "format": "number", "stamp": True, "fields": {"t/deck": "T1"}}
    assert rows(decode(b"21.5\n", "t/deck", sources=[source])) == [(NOW, {"T1": 21.5})]


def test_local_stamps_take_the_zone_and_know_the_repeated_hour():
    def stamp(text):
        return decode({"time": text, "values": {"a": 1}}, zone="Europe/Berlin").rows[0].stamp

    assert stamp("2026-01-05T11:00") == (TEN, TEN, "local")
    assert stamp("2026-10-25T02:30").repeat - stamp("2026-10-25T02:30").time == 3600 * SECOND


WORDS = st.sampled_from(
    "time values value head fields name data vals properties observations observationNames bn bt bv n t v".split()  # noqa: SIM905
)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | st.just("2026-01-05T10:00Z")
DOCUMENTS = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4))


def mutated(document, replacement, choice):
    """The document with one of its parts replaced."""
    if not isinstance(document, dict | list) or not document or choice % 5 == 0:
        return replacement
    keys = list(document) if isinstance(document, dict) else range(len(document))
    copy, key = document.copy(), keys[choice % len(keys)]
    copy[key] = mutated(document[key], replacement, choice // 7)
    return copy


@given(DOCUMENTS, st.binary(max_size=20), st.integers(0, 10**6))
def test_no_payload_raises_or_gives_a_value_that_is_not_finite(document, noise, choice):
    cases = [({"format": name, "stamp": True}, payload) for name in READERS for payload in (document, noise)]
    for source, payload, _ in LOGGERS.values():
        spliced = (
            isinstance(payload, bytes) and payload[: choice % len(payload)] + noise + payload[choice % len(payload) :]
        )
        cases.append((source, spliced or mutated(payload, document, choice)))
    results = [decode(payload, "in/x", sources=[{"topic": "in/+", **source}]) for source, payload in cases]
    results += [decode(mutated([{"time": 1, "values": {"a": 1}}], document, choice)), decode(document, f"{OWN}/a")]
    for row in (row for decoded in results for row in decoded.rows):
        assert type(row.stamp.time) is int
        assert all(type(value) is float and abs(value) < float("inf") for value in row.values.values())


@given(st.text() | st.text("%2Ff/+#"))
def test_any_name_is_one_topic_level_and_comes_back(name):
    assert unquote(level(name)) == name
    assert not set(level(name)) & set("/+#\0")


def test_names_are_escaped_only_where_needed():
    assert level("应变 1 (RH%)") == "应变 1 (RH%)"


@pytest.mark.parametrize(
    ("toml", "said"),
    [
        ('[mqtt]\nbroker = "mqtt://me:hunter2@host"', "must not hold"),
        ('[mqtt]\nbroker = "host:1883"', "mqtts://host:port"),
        ('[mqtt]\nca_file = "ca.crt"', "does not use TLS"),
        ('[[sources]]\ntopic = "a/#/b"', "not a valid MQTT topic"),
        ('[[sources]]\ntopic = "a"\nformat = "number"', "stamp = true"),
        ('[webhook]\nurl = "ftp://host/hunter2"', "https://"),
        ("[storage]\nmax_size = 1", "max_size_mb"),
    ],
)
def test_bad_settings_give_the_fix_and_no_secret(tmp_path, toml, said):
    (tmp_path / "site.toml").write_text(toml)
    with pytest.raises(InputError, match=said) as refusal:
        load_site(tmp_path / "site.toml")
    assert "hunter2" not in str(refusal.value)


def test_an_error_code_is_not_scaled_but_a_reading_near_one_is():
    source = {"topic": "logger", "fields": {"raw": {"channel": "S1", "scale": 2, "offset": 1}}}
    payload = [{"time": 1767607200 + second, "raw": raw} for second, raw in enumerate([5, -9999, -990, -999])]
    assert [values["S1"] for _, values in rows(decode(payload, "logger", sources=[source]))] == [
        11,
        -9999,
        -1979,
        -1997,
    ]


@pytest.mark.parametrize(
    ("missing", "scale", "offset", "raws", "codes"),
    [
        ([0, -9999], 0.5, -40, [84, 80, 0, 80], [False, False, True, False]),
        (None, 0.1, 0, [-100, -9990], [False, False]),
        (None, 1, -1000, [900, 1], [False, False]),
        (None, 10, 0, [-950, -9999, -950], [False, True, False]),
    ],
)
def test_scaling_never_changes_what_is_an_error_code(missing, scale, offset, raws, codes):
    source = {"topic": "logger", "fields": {"raw": {"channel": "S1", "scale": scale, "offset": offset}}}
    payload = [{"time": 1767607200 + second, "raw": raw} for second, raw in enumerate(raws)]
    decoded = decode(payload, "logger", sources=[source], files={"missing": missing})
    stored = np.array([values["S1"] for _, values in rows(decoded)])
    found = ErrorCodes(missing).find(stored)
    assert found.tolist() == codes
    assert stored[~found] == pytest.approx((np.array(raws) * scale + offset)[~found])
