"""site.toml, the one config file. Every key is optional."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, Field, ValidationError

from edgeshm.errors import InputError
from edgeshm.site.alarms import AlarmSettings, ChannelAlarms
from edgeshm.site.files import FileSettings
from edgeshm.site.fleet import FleetSettings
from edgeshm.site.gateway import GatewaySections
from edgeshm.site.section import Duration, Section, Zone
from edgeshm.site.training import TrainSettings, WeatherSettings
from edgeshm.table import Role

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


AnySection = TypeVar("AnySection", bound=Section)
FORMAT = 1


def _known_format(given: int) -> int:
    if given > FORMAT:
        raise ValueError("this file is for a newer edgeshm. Upgrade edgeshm.")
    return given


class ChannelSettings(ChannelAlarms):
    role: Role | None = None
    unit: str | None = None


class Site(GatewaySections):
    format: Annotated[int, AfterValidator(_known_format)] = FORMAT
    name: str = Field("site", min_length=1, max_length=200)
    timezone: Zone | None = None
    step: Duration | None = None
    channels: dict[str, ChannelSettings] = Field(default_factory=dict)
    files: FileSettings = FileSettings()
    train: TrainSettings = TrainSettings()
    weather: WeatherSettings | None = None
    alarms: AlarmSettings = AlarmSettings()
    fleet: FleetSettings = FleetSettings()


def load_site(path: Path | None) -> Site:
    """The settings in `path`, or the defaults. Relative paths in the file start from its folder."""
    return Site() if path is None else validated(Site, read_toml(path), path, folder=path.resolve().parent)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid UTF-8 TOML: {error}.") from None


def validated(
    kind: type[AnySection], fields: Mapping[str, Any], source: object, folder: Path | None = None
) -> AnySection:
    """`fields` as a section, or an error that names `source` and each faulty key."""
    try:
        return kind.model_validate(fields, context=folder)
    except ValidationError as error:
        faults = (
            f"{'.'.join(map(str, fault['loc'])) or 'top level'}: {fault['msg'].removeprefix('Value error, ')}"
            for fault in error.errors()
        )
        raise InputError(f"{source}: {'; '.join(faults)}") from None


def with_training(site: Site, sizes: Sequence[str] | None = None, **options: object) -> Site:
    """The site with command-line options laid over its `[train]` table. `sizes` are KEY=VALUE, and None is unset."""
    given = {key: value for key, value in options.items() if value is not None}
    if sizes:
        given["sizes"] = site.train.sizes.model_dump(exclude_unset=True) | dict(
            size.partition("=")[::2] for size in sizes
        )
    return override_training(site, given, "On the command line")


def override_training(site: Site, given: Mapping[str, object], source: str) -> Site:
    """The site with these keys of its `[train]` table replaced. An error names `source`."""
    fields = {**site.train.model_dump(exclude_unset=True), **given}
    return site.model_copy(update={"train": validated(TrainSettings, fields, source)})
