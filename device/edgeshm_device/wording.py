"""Events as one line of text, for logs, terminals and chat."""

from collections.abc import Mapping
from typing import Any


def one_line(text: str) -> str:
    """Names and reasons come from the network, and must not forge log lines or drive a terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def describe(event: Mapping[str, Any]) -> str:
    """From the fields of an `events` payload."""
    return one_line("{site}: level {level} {kind} alarm on {channel} {state}. {message}".format_map(event))
