"""The site.toml tables that the gateway reads."""

from edgeshm.site.section import Section


class GatewaySections(Section):
    """Top-level tables, such as `[mqtt]`."""
