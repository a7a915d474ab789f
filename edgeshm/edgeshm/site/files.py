"""The site.toml keys that settle how logger files are read."""

import codecs
from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field, field_validator

from edgeshm.site.section import Section, Zone

DateOrder = Literal["dmy", "mdy", "ymd"]
ColumnName = str | Annotated[int, Field(ge=1)]
TIME_FORMATS = ("epoch", "excel", "digits", "elapsed", "year-day-hhmm", "year-month-day")


class FileSettings(Section):
    """The `[files]` table. A key left out is worked out from each file."""

    encoding: str | None = None
    separator: str | None = Field(None, pattern=r"^[\t !#-/:-@|~^]$")
    decimal: Literal[".", ","] | None = None
    missing: tuple[float, ...] | None = None
    sheets: tuple[str, ...] | None = None
    header_line: int | None = Field(None, ge=0)
    time: tuple[ColumnName, ...] | None = Field(None, min_length=1, max_length=6)
    time_format: str | None = None
    date_order: DateOrder | None = None
    start: datetime | None = None
    timezone: Zone | None = None
    series: tuple[ColumnName, ...] | None = None
    name_by: Literal["column", "sheet", "file"] | None = None
    keep_strays: bool = False

    @field_validator("time", "series", "sheets", "missing", mode="before")
    @classmethod
    def _one_or_many(cls, given: object) -> object:
        return [given] if isinstance(given, str | int | float) else given

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, given: str) -> str:
        try:
            "".encode(given)
            return codecs.lookup(given).name
        except LookupError:
            raise ValueError(f"'{given}' is no text encoding. Use one like 'utf-8', 'gb18030' or 'cp1252'.") from None

    @field_validator("time_format")
    @classmethod
    def _known_format(cls, given: str) -> str:
        if given not in TIME_FORMATS and "%" not in given:
            raise ValueError(f"use one of {', '.join(TIME_FORMATS)}, or a pattern like '%d.%m.%Y %Hh%M'.")
        return given
