import pytest

from gateway_rig import Rig


@pytest.fixture
def rig(tmp_path, broker):
    with Rig(tmp_path, broker) as made:
        yield made


@pytest.fixture
def mosquitto_rig(tmp_path, mosquitto):
    """For what the embedded broker cannot do, such as sending unacknowledged messages again in order."""
    with Rig(tmp_path, mosquitto.url) as made:
        yield made
