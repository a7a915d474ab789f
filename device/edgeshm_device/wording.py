"""Events as one line of text, for logs, terminals and chat."""

from collections.abc import Mapping
from typing import Any

from edgeshm.text import one_line


def describe(event: Mapping[str, Any]) -> str:
    """From the fields of an `events` payload."""
    return one_line("{site}: level {level} {kind} alarm on {channel} {state}. {message}".format_map(event))
