"""edgeshm for notebooks and scripts, with pandas frames in and out. Faults raise `edgeshm.errors.InputError`."""

import json
import logging
import tempfile
from collections.abc import Sequence
from datetime import datetime
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from edgeshm.arrays import Ints
from edgeshm.clock import parse_time, zone_info
from edgeshm.errors import InputError
from edgeshm.files import read_files
from edgeshm.folder import open_model
from edgeshm.forecasting.archive import archived_weather
from edgeshm.forecasting.offline import COLUMNS, forecast_table
from edgeshm.monitor import playback
from edgeshm.roles import choose_channels
from edgeshm.site import Site, load_site, override_training
from edgeshm.table import Table

__all__ = ["Model", "load", "read", "train"]

log = logging.getLogger(__name__)

AnyPath = str | PathLike[str]
_EVENT_COLUMNS = ("id", "time", "site", "channel", "kind", "level", "state", "value", "expected", "message")


class Model:
    """A trained and exported model, with the site's settings. `load` and `train` make one."""

    def __init__(self, folder: Path, site: Site) -> None:
        from edgeshm_export import open_runner

        self.folder, self._site, self._model = folder, site, open_model(folder)
        self._runner = open_runner(self._model, log.warning)

    @property
    def scores(self) -> pd.DataFrame:
        """Each target's held-out error, that of "same as yesterday", and the share of readings inside the band."""
        return pd.DataFrame([target.model_dump() for target in self._model.manifest.scores.targets]).set_index("name")

    def forecast(
        self, readings: pd.DataFrame, *, start: str | datetime | None = None, every: str | None = None
    ) -> pd.DataFrame:
        """As `edgeshm forecast`: a row for each origin, time and channel."""
        table = _to_table(readings, self._site)
        made = list(forecast_table(self._site, self._model, self._runner, table, _text(start), every))
        names, leads = [channel.name for channel in made[0].channels], len(made[0].median)
        origins = np.repeat([one.origin for one in made], len(names) * leads)
        times = origins + made[0].step * np.tile(np.arange(1, leads + 1), len(made) * len(names))
        channels = np.tile(np.repeat(np.array(names, object), leads), len(made))
        bands = np.concatenate([[one.lower.T, one.median.T, one.upper.T] for one in made], 1).reshape(3, -1)
        columns = (_index(origins, table.zone), _index(times, table.zone), channels, *bands)
        return pd.DataFrame(dict(zip(COLUMNS, columns, strict=True)))

    def replay(self, readings: pd.DataFrame, *, start: str | datetime | None = None) -> pd.DataFrame:
        """As `edgeshm replay`: a row for each event that a gateway would publish from `start` on."""
        table = _to_table(readings, self._site, keep_strays=True)
        first = None if start is None else parse_time(_text(start) or "", table.zone)
        weather = archived_weather(self._site, table.zone)
        events = list(playback.replay(self._site, self._model, self._runner, table, first, weather))
        frame = pd.DataFrame([json.loads(event.to_json(table.zone)) for event in events] or None)
        frame = frame.reindex(columns=[*_EVENT_COLUMNS, *frame.columns.difference(_EVENT_COLUMNS)])
        return frame.assign(time=_index(np.array([event.time for event in events], np.int64), table.zone))


def read(*files: AnyPath, config: AnyPath | None = None) -> pd.DataFrame:
    """Logger files, folders or globs as one frame by time. `attrs["channels"]` has each channel's role and unit."""
    table = read_files([Path(file) for file in files], _site(config))
    frame = pd.DataFrame(table.values, _index(table.times, table.zone), table.names, copy=False)
    frame.attrs["channels"] = {channel.name: {"role": channel.role, "unit": channel.unit} for channel in table.channels}
    return frame


def train(
    readings: pd.DataFrame,
    folder: AnyPath,
    *,
    targets: Sequence[str] | None = None,
    drivers: Sequence[str] | None = None,
    config: AnyPath | None = None,
    **settings: object,
) -> Model:
    """As `edgeshm train` and then `edgeshm export`. `settings` are keys of site.toml's `[train]` table."""
    from edgeshm_export.graphs import Graphs, export_graphs
    from edgeshm_train.training import train as train_model

    site = override_training(_site(config), settings, "train()")
    names = ([given] if isinstance(given, str) else given for given in (targets, drivers))
    model = train_model(choose_channels(_to_table(readings, site), *names), site, Path(folder))
    export_graphs(model, Graphs(model), "auto")
    return Model(Path(folder), site)


def load(folder: AnyPath, *, config: AnyPath | None = None) -> Model:
    """An exported model. `config` gives the limits, re-zeroings and weather archive to use with it."""
    return Model(Path(folder), _site(config))


def _site(config: AnyPath | None) -> Site:
    return load_site(None if config is None else Path(config))


def _text(time: str | datetime | None) -> str | None:
    return time.isoformat() if isinstance(time, datetime) else time


def _index(times: Ints, zone: str | None) -> pd.DatetimeIndex:
    index = pd.DatetimeIndex(times.astype("datetime64[us]"), name="time")
    return index if zone is None else index.tz_localize("UTC").tz_convert(zone_info(zone))


def _zone_name(index: pd.Index) -> str | None:
    """zoneinfo's or pytz's name. The stamps alone give one offset, which is an hour out for half the year."""
    zone = getattr(index, "tz", None)
    return getattr(zone, "key", None) or getattr(zone, "zone", None)


def _to_table(readings: pd.DataFrame, site: Site, *, keep_strays: bool = False) -> Table:
    """A frame goes through the file reader, so that order, duplicates, zones and sentinels get the same care."""
    if not isinstance(readings.index, pd.DatetimeIndex):
        raise InputError("The frame's index must be its times. Call `set_index` with a column of datetimes.")
    readings = readings.rename(columns=str)
    if not readings.columns.is_unique:
        raise InputError("The frame has two columns of one name. Rename one.")
    described = {name: own for name, own in readings.attrs.get("channels", {}).items() if name in readings}
    for name, own in site.channels.items():
        described[name] = described.get(name, {}) | own.model_dump(include={"role", "unit"}, exclude_none=True)
    # The site's [files] keys describe its logger files, and would misread a frame.
    plain = Site.model_validate({"timezone": site.timezone or _zone_name(readings.index), "channels": described})
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "frame.parquet"
        readings.rename_axis("frame time").to_parquet(path, compression=None, use_dictionary=False)
        return read_files([path], plain, keep_strays=keep_strays)
