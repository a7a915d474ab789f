"""A site's archive of issued weather forecasts."""

import numpy as np

from edgeshm.forecasting.weather import Issue
from edgeshm.site import Site


def archived_weather(site: Site, zone: str | None) -> list[Issue]:
    """The forecasts in the order of their issue, for readings whose clock is `zone`. A lone point is no forecast."""
    if site.weather is None or site.weather.archive is None:
        return []
    from edgeshm.files.forecast_points import read_forecast_points

    issued, times, values = read_forecast_points(site.weather.archive, site.files, zone)
    order = np.lexsort((times, issued))
    distinct = np.append(True, (np.diff(issued[order]) > 0) | (np.diff(times[order]) > 0))
    order = order[distinct]
    groups = np.split(order, np.flatnonzero(np.diff(issued[order])) + 1)
    return [Issue(int(issued[rows[0]]), times[rows], values[rows]) for rows in groups if len(rows) > 1]
