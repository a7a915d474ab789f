"""Reading logger files as they were saved: text, workbooks and Parquet, one or many.

The reader is imported when first used, so that the gateway can write CSV without loading Arrow.
"""

from collections.abc import Sequence
from pathlib import Path

from edgeshm.roles import chosen, require_target
from edgeshm.site import Site
from edgeshm.table import Table


def read_files(paths: Sequence[Path], site: Site, *, keep_strays: bool = False) -> Table:
    """Every channel, with its role. `keep_strays` keeps stamps such as a lone 1970, whose values limits must see."""
    from edgeshm.files.reader import read_record

    if keep_strays:
        site = site.model_copy(update={"files": site.files.model_copy(update={"keep_strays": True})})
    return read_record(paths, site).table


def read_chosen(
    paths: Sequence[Path], site: Site, targets: Sequence[str] | None, drivers: Sequence[str] | None
) -> Table:
    """The targets and then the drivers, as `roles.choose_channels` gives them, with no second copy of the readings."""
    from edgeshm.files.reader import read_record

    table = read_record(paths, site, lambda channels: chosen(channels, targets, drivers)).table
    require_target(table.channels)
    return table
