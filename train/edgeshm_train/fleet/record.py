"""What the fleet remembers of a site between runs, in fleet.json beside its site.toml."""

import json
import os
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from edgeshm.arrays import Stored
from edgeshm.atomic import write_atomically
from edgeshm.errors import InputError
from edgeshm.model import checksum
from edgeshm.site import Site

FORMAT = 1
RECORD = "fleet.json"

Outcome = Literal["trained", "replaced", "kept", "waiting", "review", "unchanged", "failed"]

TARGETS = "the targets"


class Trial(Stored):
    """Each model's error, divided by that of "same as yesterday", on `origins` forecasts from `start` to `end`."""

    start: int
    end: int
    origins: int
    old: float
    new: float


class Decision(Stored):
    outcome: Outcome
    why: str
    trial: Trial | None = None


class SiteRecord(Stored):
    """`settings` are those that `model` was trained under, if the fleet trained it. `inputs` led to `verdict`."""

    format: int = FORMAT
    model: str
    settings: dict[str, str]
    inputs: str
    verdict: Decision
    notes: tuple[str, ...]


def read_record(folder: Path) -> SiteRecord | None:
    """If a record is lost, the site is only examined again."""
    try:
        fields = json.loads((folder / RECORD).read_bytes())
        if fields["format"] > FORMAT:
            raise InputError(f"{folder / RECORD} has format {fields['format']}, from a newer edgeshm. Upgrade edgeshm.")
        return SiteRecord.model_validate(fields)
    except (FileNotFoundError, ValueError, KeyError, TypeError, RecursionError, ValidationError):
        return None


def write_record(folder: Path, record: SiteRecord) -> None:
    write_atomically(folder / RECORD, record.model_dump_json(indent=1).encode())


def settings_digests(site: Site) -> dict[str, str]:
    """Of the settings that training reads. Limits, [alarms] and brokers are left out, so editing them trains nothing:
    the gateway applies the false-alarm budget itself. Messages use these names."""

    def of_channels(key: str) -> dict[str, object]:
        # As written, with no pattern merged in. Otherwise a table with limits alone would count.
        given = {name: channel.model_dump(include={key})[key] for name, channel in site.channels.items()}
        return {name: value for name, value in given.items() if value not in (None, ())}

    train, weather = site.train, site.weather
    settings = {
        "timezone": site.timezone,
        "step": site.step,
        "[files]": site.files.model_dump(exclude_defaults=True),
        TARGETS: (site.fleet.targets, site.fleet.drivers, of_channels("role")),
        "units": of_channels("unit"),
        "horizon": train.horizon,
        "predict": train.predict,
        "the weather driver": weather and weather.driver,
        "method": (
            train.model_dump(exclude_defaults=True),
            weather and weather.model_dump(include={"error", "stale_after", "latitude", "longitude"}),
            of_channels("offsets"),
            of_channels("valid"),
            [one.model_dump(exclude={"reason"}) for one in site.exclude],
            site.fleet.precision,
            version("edgeshm"),
        ),
    }
    return {name: _digest(value) for name, value in settings.items()}


def inputs_digest(settings: dict[str, str], files: Iterable[Path], folder: Path) -> str:
    """Files count by name, size and time of change, so that skipping a site reads none of them."""
    stamps = [(os.path.relpath(path, folder), (stat := path.stat()).st_size, stat.st_mtime_ns) for path in files]
    return _digest((settings, stamps))


def _digest(value: object) -> str:
    return checksum(json.dumps(value, sort_keys=True, default=str).encode())[:16]
