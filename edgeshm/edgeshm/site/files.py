"""The site.toml keys that settle how logger files are read."""

from edgeshm.site.section import Section


class FileSettings(Section):
    """The `[files]` table."""
