"""Mosquitto's configuration for a site."""

from pathlib import Path
from urllib.parse import SplitResult

import jinja2

from edgeshm.errors import InputError
from edgeshm.site import Site
from edgeshm.site.gateway import split_address
from edgeshm_device.credentials import is_loopback
from edgeshm_device.mqtt.link import MAX_PACKET
from edgeshm_device.mqtt.topics import Topics, level
from edgeshm_device.payloads.decoder import reading_topics


def broker_files(site: Site, folder: Path, *, sensors: str | None, central: str | None) -> dict[str, str]:
    """The files for Mosquitto's `include_dir`, by name. `sensors` and `central` are mqtts:// addresses."""
    own, gateway = site.mqtt.address, site.mqtt.username
    if own.scheme != "mqtt" or not is_loopback(own.hostname or ""):
        raise InputError("This configures a broker on the gateway itself. Set `broker` to mqtt://127.0.0.1:1883.")
    if gateway is None or gateway in ("sensor", "operator", "viewer"):
        raise InputError('The gateway needs a login of its own. Under [mqtt], set `username = "gateway"`.')
    if not f"{gateway}{folder}".isprintable() or (central and " " in site.name):
        raise InputError("Mosquitto cannot take a control character in a path or user, or bridge a name with a space.")
    values = {
        "folder": folder.absolute(),
        "port": own.port or 1883,
        "max_packet": MAX_PACKET,
        "gateway": gateway,
        "level": level(site.name),
        "topics": Topics(site.name),
        "inputs": reading_topics(site),
        "sensors": _secure("--sensors", sensors),
        "central": _secure("--central", central),
    }
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    templates = jinja2.Environment(loader=loader, trim_blocks=True, keep_trailing_newline=True)
    return {f"edgeshm.{kind}": templates.get_template(f"mosquitto.{kind}").render(values) for kind in ("conf", "acl")}


def _secure(option: str, address: str | None) -> SplitResult | None:
    try:
        return None if address is None else split_address(address, "mqtts")
    except ValueError as error:
        raise InputError(f"{option}: {error}") from None
