"""site.toml, the one config file. Every key is optional."""

import sys
from pathlib import Path

from pydantic import Field, ValidationError

from edgeshm.errors import InputError
from edgeshm.site.alarms import AlarmSettings, ChannelAlarms
from edgeshm.site.files import FileSettings
from edgeshm.site.gateway import GatewaySections
from edgeshm.site.section import Duration, Zone
from edgeshm.site.training import TrainSettings, WeatherSettings
from edgeshm.table import Role

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


class ChannelSettings(ChannelAlarms):
    role: Role | None = None
    unit: str | None = None


class Site(GatewaySections):
    name: str = Field("site", min_length=1, max_length=200)
    timezone: Zone | None = None
    step: Duration | None = None
    channels: dict[str, ChannelSettings] = Field(default_factory=dict)
    files: FileSettings = FileSettings()
    train: TrainSettings = TrainSettings()
    weather: WeatherSettings | None = None
    alarms: AlarmSettings = AlarmSettings()


def load_site(path: Path | None) -> Site:
    """The settings in `path`, or the defaults. Relative paths in the file start from its folder."""
    if path is None:
        return Site()
    try:
        return Site.model_validate(tomllib.loads(path.read_text("utf-8-sig")), context=path.resolve().parent)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid UTF-8 TOML: {error}.") from None
    except ValidationError as error:
        faults = (
            f"{'.'.join(map(str, fault['loc'])) or 'top level'}: {fault['msg'].removeprefix('Value error, ')}"
            for fault in error.errors()
        )
        raise InputError(f"{path}: {'; '.join(faults)}") from None
