"""The site.toml keys that say how logger files are read."""

import codecs
from typing import Annotated, Literal

from pydantic import Field, field_validator

from edgeshm.readings.stamps import DateOrder
from edgeshm.site.section import ONE_OR_MANY, Moment, Section, Zone, key

ColumnName = str | Annotated[int, Field(ge=1)]
Columns = Annotated[tuple[ColumnName, ...], ONE_OR_MANY]
TIME_FORMATS = ("epoch", "excel", "digits", "elapsed", "year-day-hhmm", "year-month-day")


class FileSettings(Section):
    """How logger files are read. Each key replaces a guess. Give a column by its name, or its number from 1."""

    encoding: str | None = key(None, "The text encoding.", '"cp1250"')
    separator: str | None = key(None, "The field separator.", '";"', pattern=r"^[\t !#-/:-@|~^]$")
    decimal: Literal[".", ","] | None = key(None, "The decimal mark. The other mark may separate thousands.", '","')
    missing: Annotated[tuple[float, ...] | None, ONE_OR_MANY] = key(
        None, "The site's error codes, in files and over MQTT. They replace the usual ones; `[]` for none.", "[-9999]"
    )
    sheets: Annotated[tuple[str, ...] | None, ONE_OR_MANY] = key(None, "The sheets to read.", '["Strain"]')
    header_line: int | None = key(None, "The line with the column names; 0 for none.", "12", ge=0)
    time: Columns | None = key(None, "The time columns, date first.", '["Date", "Time"]', min_length=1, max_length=6)
    time_format: str | None = key(
        None, f"A `strptime` pattern for the time columns joined by spaces, or: {', '.join(TIME_FORMATS)}.", '"excel"'
    )
    date_order: DateOrder | None = key(None, "The order of day, month and year in dates like 03/04/25.", '"dmy"')
    start: Moment | None = key(None, "Elapsed time counts from this, in the column's unit or seconds.", "2026-03-01")
    timezone: Zone | None = key(None, "The zone of the logger's clock, if it is not the site's.", '"+01:00"')
    series: Columns | None = key(None, "The columns that say which sensor a row belongs to; `[]` for none.", '"Sensor"')
    name_by: Literal["column", "sheet", "file"] | None = key(
        None, "Prefix channels with the sheet's or file's name, or never.", '"file"'
    )
    keep_strays: bool = key(False, "Keep times that are far from all the others.", "true")

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, given: str) -> str:
        try:
            "".encode(given)
            return codecs.lookup(given).name
        except LookupError:
            raise ValueError(
                f"'{given}' is not a known text encoding. Use one like 'utf-8', 'gb18030' or 'cp1252'."
            ) from None

    @field_validator("time_format")
    @classmethod
    def _known_format(cls, given: str) -> str:
        if given not in TIME_FORMATS and "%" not in given:
            raise ValueError(f"use one of {', '.join(TIME_FORMATS)}, or a pattern like '%d.%m.%Y %Hh%M'.")
        return given
