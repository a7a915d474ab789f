"""The daily means that a model carries. Retraining continues them, so movement is measured from the first baseline."""

import logging
from itertools import compress

import msgspec
import numpy as np

from edgeshm.arrays import median
from edgeshm.detect import signed
from edgeshm.detect.creep import creeps
from edgeshm.model import TrainedModel
from edgeshm.model.manifest import DetectorFit
from edgeshm.readings.days import DailyMeans
from edgeshm.readings.time import format_time
from edgeshm.site import Site
from edgeshm_train.dataset import Dataset

log = logging.getLogger(__name__)

_SEASONAL_SWINGS = 10


def daily_record(dataset: Dataset, site: Site, fit: DetectorFit, earlier: TrainedModel | None) -> DailyMeans:
    gridded = dataset.disturbances.with_steps(dataset.gridded)
    days = DailyMeans.of(gridded, dataset.grid.per_day, site.offsets(gridded.channels, gridded.zone), fit.swing)
    if not earlier or not (names := _same_gauges(days, earlier.days)):
        return days.joined(days.only([]))
    kept = earlier.days.only(names)
    until = kept.ends.searchsorted(fit.end, side="right")
    days = days.joined(msgspec.structs.replace(kept, ends=kept.ends[:until], means=kept.means[:until]))
    if (first := int(days.baselines.min())) < fit.end:
        log.info(
            "Movement is measured from the first training, which ended on %s. To start again, use a new folder.",
            format_time(first, gridded.zone)[:10],
        )
    return days


def already_moving(days: DailyMeans, site: Site, zone: str | None) -> dict[str, str]:
    """A sentence for each target that has a clear trend."""
    found = {}
    for creep in creeps(days, site, zone):
        if creep.verdict() != "no clear trend":
            name, unit = creep.channel.name, creep.channel.unit
            rate, total = (
                signed(size * creep.swing, unit) for size in (creep.rate(), creep.trend.creep(creep.trend.first).value)
            )
            since = format_time(creep.start, zone)[:10]
            found[name] = (
                f"'{name}' was already moving, by {rate} a month and {total} since {since}, beyond the weather."
            )
    return found


def _same_gauges(new: DailyMeans, old: DailyMeans) -> list[str]:
    """A folder may be reused for another structure with the same names. So a gauge must have the same unit, a like
    swing, and the same means on the days that both have. If most do not, none is trusted."""
    old = old.only(new.names)
    own = new.only(old.names)
    ours, theirs = (own.joined(old, prefer_other=prefer).means for prefer in (False, True))
    apart = median(np.where(ours == theirs, np.nan, np.abs(ours - theirs)), 0) if len(ours) else np.nan
    smaller, larger = np.minimum(own.swings, old.swings), np.maximum(own.swings, old.swings)
    same = np.array([one.unit == other.unit for one, other in zip(own.channels, old.channels, strict=True)], bool)
    # Their days may end at other hours, so the means are not quite equal.
    same &= ~(apart > smaller) & (larger < _SEASONAL_SWINGS * smaller)
    return list(compress(own.names, same)) if 2 * same.sum() > len(same) else []
