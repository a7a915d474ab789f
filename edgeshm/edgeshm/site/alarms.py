"""The site.toml keys for limits and detectors."""

from edgeshm.site.section import Section


class ChannelAlarms(Section):
    """The alarm keys of one `[channels."name"]` table."""


class AlarmSettings(Section):
    """The `[alarms]` table."""
