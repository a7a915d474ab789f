import shutil
from functools import cache

import pytest

from edgeshm.model import open_model
from edgeshm.readings.time import HOUR
from edgeshm.site import Site
from edgeshm_train.simulation import simulate

# A factor of 2 leaves most queries unselected even in a day of hourly steps.
SMALL = {"width": 16, "heads": 2, "head_width": 8, "feed_forward": 32, "encoder_layers": 2, "factor": 2}


@pytest.fixture(scope="session")
def hourly_bridge():
    return simulate(days=14, targets=2, drivers=1, step=HOUR, seed=2)


@pytest.fixture(scope="session")
def trained(hourly_bridge, tmp_path_factory):
    """The unexported folder of a small network, by name, trained for one epoch on the first 12 days."""
    from edgeshm_train.training import train

    @cache
    def folder(name):
        site = Site.model_validate({"train": {"model": name, "epochs": 1, "sizes": SMALL | {"decoder_layers": 2}}})
        return train(hourly_bridge.rows(stop=12 * 24), site, tmp_path_factory.mktemp(name) / "model").folder

    return folder


@pytest.fixture
def informer(trained, tmp_path):
    """A small Informer-SEnet, not yet exported, that the test may change."""
    return open_model(shutil.copytree(trained("informer-senet"), tmp_path / "informer"))
