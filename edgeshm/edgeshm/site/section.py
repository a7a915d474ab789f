"""What every table in site.toml has in common."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainSerializer,
    ValidationInfo,
    model_validator,
)

from edgeshm.clock import format_duration, parse_duration, zone_info
from edgeshm.errors import InputError, suggest


def _duration(given: object) -> int:
    try:
        return parse_duration(str(given))
    except InputError as error:
        raise ValueError(str(error)) from None


def _zone(given: str) -> str:
    try:
        zone_info(given)
    except InputError as error:
        raise ValueError(str(error)) from None
    return given


def _beside_config(given: Path, info: ValidationInfo) -> Path:
    return (info.context or Path()) / given


SitePath = Annotated[Path, AfterValidator(_beside_config)]
Duration = Annotated[int, BeforeValidator(_duration), PlainSerializer(format_duration)]
Zone = Annotated[str, AfterValidator(_zone)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in given if isinstance(given, dict) else ():
            if key not in known:
                raise ValueError(f"unknown key '{key}'.{suggest(key, known)}")
        return given
