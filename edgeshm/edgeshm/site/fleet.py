"""The site.toml keys that stand for `train`'s and `export`'s arguments when a fleet is trained."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from edgeshm.site.section import Section

_Name = Annotated[str, Field(min_length=1)]
_OneOrMany = Annotated[tuple[_Name, ...], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)]


class FleetSettings(Section):
    """The `[fleet]` table."""

    files: _OneOrMany = Field(("data",), min_length=1)
    targets: _OneOrMany = ()
    drivers: _OneOrMany = ()
    precision: Literal["auto", "fp32", "fp16", "int8"] = "auto"
