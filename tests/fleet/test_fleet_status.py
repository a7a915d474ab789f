import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgeshm.errors import InputError
from edgeshm.site.gateway import MqttSettings
from edgeshm_device.admin.fleet import gateways, retained_messages, status_json, status_lines
from edgeshm_device.mqtt.link import Message, connected
from gateway_rig import Rig

ONLINE = {"state": "online", "readings": 5, "rejected": 0, "alarms": 0, "model": "abc", "storing": True}
EVENT = {"level": 2, "state": "raised", "time": "2026-03-02T00:00:00", "message": "S1 is high.", "active": True}


def encoded(payloads):
    return {
        f"edgeshm/{topic}": payload if isinstance(payload, bytes) else json.dumps(payload).encode()
        for topic, payload in payloads.items()
    }


def retain(url, payloads):
    with connected(MqttSettings(broker=url)) as link:
        for topic, payload in encoded(payloads).items():
            while not link.room:
                link.serve(0.1)
            link.publish(Message(topic, payload, retained=True))
        while link.in_flight:
            link.serve(0.1)


def test_the_command_reads_a_real_gateway_with_the_base_install(tmp_path, broker):
    for name in ("test", "never heard"):
        (tmp_path / "fleet" / name).mkdir(parents=True)
        (tmp_path / "fleet" / name / "site.toml").write_text(f'name = "{name}"')
    blocked = "import sys; sys.modules.update(dict.fromkeys(('torch', 'ray', 'pebble', 'tqdm', 'scipy', 'onnx')))"
    with Rig(tmp_path, broker) as rig:
        rig.start().read(0, S1=150)
        rig.until(lambda: "alarms/limit/S1" in rig.retained)
        command = [sys.executable, "-c", f"{blocked}; from edgeshm.cli import main; main()", "fleet", "status"]
        command += [tmp_path / "fleet", "--config", rig.config]
        lines = rig.meanwhile(subprocess.check_output, command, text=True).splitlines()
        rig.crash()
    assert (lines[1].split()[:2], lines[1].split()[-1]) == (["online", "3"], "test")
    assert any(line.startswith("    level 3 limit alarm on S1, raised 2026-03-02T00:00:00. ") for line in lines)
    assert lines[-3].startswith("missing") and lines[-3].endswith("never heard")
    assert lines[-1] == "1 of 2 online, 1 with alarms standing."
    first = json.loads(subprocess.check_output([*command, "--json"]).splitlines()[0])
    assert (first["site"], first["state"], first["level"]) == ("test", "offline", 3)


def test_no_alarm_is_dropped_by_a_default_mosquitto_with_a_thousand_sites(new_mosquitto):
    broker = new_mosquitto()
    broker.write(f"listener {broker.port} 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true")
    payloads = {f"{site}/status": ONLINE | {"alarms": 5} for site in range(1000)}
    payloads |= {f"{site}/alarms/limit/S{channel}": EVENT for site in range(1000) for channel in range(5)}
    retain(broker.start().url, payloads)
    fleet = gateways(retained_messages(MqttSettings(broker=broker.url), 1), {})
    assert [(one.state, len(one.alarms), one.unlisted) for one in fleet] == [("online", 5, 0)] * 1000


def test_a_login_is_used_and_a_refusal_is_reported(tmp_path, new_mosquitto):
    (tmp_path / "logins").write_text("viewer:right\n")
    broker = new_mosquitto()
    subprocess.run(["mosquitto_passwd", "-U", tmp_path / "logins"], check=True)
    broker.configure(f"password_file {tmp_path}/logins")
    settings = MqttSettings(broker=broker.start().url, username="viewer", password_file=tmp_path / "password")
    settings.password_file.write_text("right")
    assert retained_messages(settings, 0.1) == {}
    settings.password_file.write_text("wrong")
    with pytest.raises(InputError, match="refused us"):
        retained_messages(settings, 0.1)


def test_an_empty_broker_is_not_a_healthy_fleet(tmp_path, broker, edgeshm):
    (tmp_path / "central.toml").write_text(f'[mqtt]\nbroker = "{broker}"')
    done = edgeshm("fleet", "status", "--config", tmp_path / "central.toml", "--wait", 0.1, expect=2)
    assert "retains no gateway's status" in done.stderr


def test_what_is_wrong_comes_first_and_nothing_is_taken_on_trust():
    payloads = {
        "a%2Fquiet/status": ONLINE,
        "a%2Fquiet/uplink": b"1",
        "cut off/status": ONLINE,
        "cut off/uplink": b"0",
        "garbled/status": b"[" * 100_000,
        "garbled/alarms/limit/S1": EVENT | {"level": "high"},
        "liar/status": ONLINE | {"alarms": 3, "storing": False},
        "liar/alarms/shift/S%2F2": EVENT | {"site": "a/quiet", "message": "\x1b[2J\nonline" + "x" * 9000},
        "over/status": ONLINE,
        "over/alarms/limit/S1": EVENT | {"level": 3, "state": "cleared", "active": False},
    }
    fleet = gateways(encoded(payloads), {"a/quiet": "def"})
    assert [(one.site, one.state, one.level, len(one.alarms)) for one in fleet] == [
        ("liar", "online", 2, 1),
        ("garbled", "unreadable", 0, 1),
        ("cut off", "unreachable", 0, 0),
        ("over", "online", 0, 1),
        ("a/quiet", "online", 0, 0),
    ]
    lines = list(status_lines(fleet))
    assert max(map(len, lines)) < 600
    for said in ("shift alarm on S/2", "2 more active", "cannot store", "cannot be read", "Model def is trained, but"):
        assert sum(said in line for line in lines) == 1


values = st.recursive(st.none() | st.integers() | st.text(), st.lists, max_leaves=3)
payloads = st.binary() | st.builds(
    lambda base, changes: base | changes,
    st.sampled_from([ONLINE, EVENT]),
    st.dictionaries(st.sampled_from([*ONLINE, *EVENT, "newest"]), st.text() | values, max_size=2),
)
names = st.text(st.characters(exclude_characters="/", codec="utf-8")) | st.just("%1b%0a%ff")
topics = st.builds("{}/status".format, names) | st.builds("{}/alarms/{}/{}".format, names, names, names)


@given(st.dictionaries(topics, payloads))
def test_any_payload_givesone_line_lines(given_payloads):
    fleet = gateways(encoded(given_payloads), {})
    assert all(line.removeprefix("\n").isprintable() for line in [*status_lines(fleet), *status_json(fleet)])
    assert sum(len(one.alarms) for one in fleet) == sum("/alarms/" in topic for topic in given_payloads)
