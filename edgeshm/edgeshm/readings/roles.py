"""Which channels are targets, which are drivers, and which are left out."""

import re
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from edgeshm.errors import InputError, suggest
from edgeshm.readings import Channel, Role, Table
from edgeshm.readings.quantities import Quantity, quantity_of, standard_unit, words

_IGNORED: dict[Quantity | None, str] = {
    "housekeeping": "logger housekeeping",
    "coordinate": "a coordinate",
    "direction": "a compass direction",
    "rate": "a rate worked out from another channel",
}


def infer_roles(channels: Sequence[Channel], headings: Sequence[str]) -> list[tuple[Role, str]]:
    """Each channel's role, and the reason. A heading, such as the sheet's name, counts where the name says nothing."""
    quantities = [
        quantity_of(channel.name, channel.unit) or _under(heading)
        for channel, heading in zip(channels, headings, strict=True)
    ]
    derived = {
        _gauge(channel)
        for channel, quantity in zip(channels, quantities, strict=True)
        if quantity in ("response", None)
    }
    temperatures = {_gauge(channel) for channel, q in zip(channels, quantities, strict=True) if q == "temperature"}
    roles: list[tuple[Role, str]] = []
    for channel, quantity in zip(channels, quantities, strict=True):
        # A wire's frequency with only its temperature beside it is the measurement itself.
        resistance = re.search("ohm|ω|resistance|电阻", f"{channel.name} {channel.unit}".lower())
        if quantity in _IGNORED:
            roles.append(("ignored", _IGNORED[quantity]))
        elif quantity == "raw" and _gauge(channel) in (derived | temperatures if resistance else derived):
            roles.append(("ignored", "the raw signal of another channel"))
        elif quantity in ("temperature", "weather"):
            roles.append(("driver", str(quantity)))
        else:
            roles.append(
                (
                    "target",
                    "a structural response"
                    if quantity == "response"
                    else "not recognised as a driver or a status value",
                )
            )
    return roles


def _under(heading: str) -> Quantity | None:
    quantity = quantity_of(heading)
    return quantity if quantity in ("response", "temperature", "weather") else None


def _gauge(channel: Channel) -> tuple[str, ...]:
    """What is left of a name without its unit and the words for what it measures: the same for a gauge's columns."""
    spoken = words(channel.name.replace(channel.unit, " ") if len(channel.unit) > 1 else channel.name).split()
    filler = {"beam", "pier", "relative", "value", "avg", "reading", "in", "res", "sq"}
    kept = (word for word in spoken if word not in filler)
    return tuple(word for word in kept if len(word) < 2 or not (quantity_of(word) or standard_unit(word)))


def chosen(
    channels: Sequence[Channel], targets: Sequence[str] | None, drivers: Sequence[str] | None
) -> tuple[Channel, ...]:
    """Targets, then drivers. With no name or glob given, each channel keeps its role; else only those named count."""
    if targets or drivers:
        names = [channel.name for channel in channels]
        roles: dict[str, Role] = dict.fromkeys(_matching(targets or (), names, "--target"), "target")
        for name in _matching(drivers or (), names, "--driver"):
            if name in (targets or ()) and name in (drivers or ()):
                raise InputError(f"'{name}' is given as both --target and --driver. Choose one.")
            if name not in (targets or ()):  # an exact name beats a glob
                roles[name] = "driver"
        channels = [replace(channel, role=roles.get(channel.name, "ignored")) for channel in channels]
    return tuple(channel for role in ("target", "driver") for channel in channels if channel.role == role)


def _matching(patterns: Sequence[str], names: list[str], flag: str) -> list[str]:
    found = []
    for pattern in patterns:
        matches = [pattern] if pattern in names else [name for name in names if fnmatchcase(name, pattern)]
        if not matches:
            raise InputError(
                f"{flag} '{pattern}' matches no channel.{suggest(pattern, names)} `edgeshm inspect` lists them all."
            )
        found += matches
    return found


def require_target(channels: Sequence[Channel]) -> None:
    if not any(channel.role == "target" for channel in channels):
        raise InputError(
            'No channel is a target. Name one with --target NAME, or give it `role = "target"` in site.toml. '
            "`edgeshm inspect` lists the channels."
        )


def choose_channels(table: Table, targets: Sequence[str] | None, drivers: Sequence[str] | None) -> Table:
    channels = chosen(table.channels, targets, drivers)
    require_target(channels)
    return table if channels == table.channels else table.select(channels)
