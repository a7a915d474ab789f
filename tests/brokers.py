"""Real brokers on free loopback ports: Mosquitto where it is installed, else the embedded one."""

import getpass
import shutil
import socket
import subprocess
import time

import pytest

from edgeshm_device.mqtt.embedded import embedded_broker, free_port

MOSQUITTO = shutil.which("mosquitto") or shutil.which("mosquitto", path="/usr/sbin:/usr/local/sbin:/opt/homebrew/sbin")


class Mosquitto:
    def __init__(self, folder):
        folder.mkdir()
        self.folder, self.port, self.process = folder, free_port(), None
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self.configure("allow_anonymous true")

    def configure(self, *lines):
        """The lines follow a listener on this broker's port."""
        base = f"persistence true\npersistence_location {self.folder}/\nmax_queued_messages 1000000"
        self.write("\n".join([base, f"listener {self.port} 127.0.0.1", *lines]))

    def write(self, config):
        # Started by root, Mosquitto would otherwise become a user that cannot read the test's folder.
        (self.folder / "mosquitto.conf").write_text(f"user {getpass.getuser()}\n{config}\n")

    def start(self):
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen([MOSQUITTO, "-c", self.folder / "mosquitto.conf"], stdout=log, stderr=log)
        while self.process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return self
            time.sleep(0.01)
        raise RuntimeError((self.folder / "log").read_text())

    def stop(self):
        if self.process:
            self.process.terminate()
            self.process.wait()


@pytest.fixture
def new_mosquitto(tmp_path):
    """Makes Mosquittos that are not yet started, for tests that need Mosquitto itself."""
    if MOSQUITTO is None:
        pytest.skip("needs Mosquitto: apt install mosquitto")
    made = []

    def make():
        made.append(Mosquitto(tmp_path / f"mosquitto{len(made)}"))
        return made[-1]

    yield make
    for one in made:
        one.stop()


@pytest.fixture
def mosquitto(new_mosquitto):
    return new_mosquitto().start()


@pytest.fixture
def embedded():
    pytest.importorskip("amqtt", reason="needs the embedded broker: pip install amqtt")
    with embedded_broker() as url:
        yield url


@pytest.fixture
def broker(request):
    """The address of a running broker, for `broker` under [mqtt]."""
    return request.getfixturevalue("mosquitto").url if MOSQUITTO else request.getfixturevalue("embedded")
