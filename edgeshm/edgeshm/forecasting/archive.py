"""A site's archive of issued weather forecasts."""

import json

from edgeshm.forecasting.weather import Issue, parse_issue
from edgeshm.site import Site


def archived_weather(site: Site, zone: str | None) -> list[Issue]:
    if site.weather is None or site.weather.archive is None:
        return []
    return [parse_issue(json.loads(line), zone) for line in site.weather.archive.read_text().splitlines()]
