"""Fitting the detectors."""

from edgeshm.alarms.calibration import DetectorFit
from edgeshm.alarms.offsets import declared_offsets, offset_at
from edgeshm.grid import Grid
from edgeshm.site import Site
from edgeshm.table import Table


def fit_detectors(gridded: Table, grid: Grid, site: Site) -> DetectorFit:
    offsets = declared_offsets(site, gridded.names, gridded.zone)
    return DetectorFit(offsets={gridded.names[c]: offset_at(offsets, c, int(gridded.times[-1])) for c in offsets})
