"""What training found, for the closing table and the report."""

from dataclasses import dataclass

from torch import nn

from edgeshm.forecast.scoring import Backtest
from edgeshm.model.manifest import Manifest
from edgeshm_train.dataset import Dataset
from edgeshm_train.examples import Windows


@dataclass(frozen=True)
class Outcome:
    """`backtest` is the last held-out stretch, which nothing was fitted or chosen on. `network` is the one that made
    it, and `windows` holds its view, inputs, weather and origins. The saved network may have been refitted since."""

    site_name: str
    manifest: Manifest
    dataset: Dataset
    backtest: Backtest
    network: nn.Module
    windows: Windows
    seconds: float
