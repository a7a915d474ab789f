"""The files that install a gateway: its systemd unit, and Mosquitto's configuration."""

import grp
import re
import stat
import sys
from pathlib import Path
from string import Template
from urllib.parse import SplitResult

import jinja2

from edgeshm.errors import InputError
from edgeshm.site import Site
from edgeshm.site.gateway import split_address
from edgeshm.site.secrets import WEATHER_KEY, is_loopback
from edgeshm_device.credentials import KEY, PASSWORD, WEBHOOK
from edgeshm_device.inputs.payloads import reading_topics
from edgeshm_device.mqtt import Topics, level
from edgeshm_device.mqtt.link import MAX_PACKET

_HOMES = ("/home", "/root", "/run/user")
_PRIVATE = ("/tmp", "/var/tmp")


def unit(name: str, site: Site, config: Path | None, model: Path | None) -> str:
    """The service's user and its state folder under /var/lib both take the `name`."""
    if not re.fullmatch(r"[a-z][a-z0-9_-]{0,30}", name):
        raise InputError(f"'{name}' cannot name a service's user. Call the file something like edgeshm-north.service.")
    words = [sys.executable, "-m", "edgeshm", "run", *([model.absolute()] if model else [])]
    words += ["--state", f"/var/lib/{name}", *(["--config", config.absolute()] if config else [])]
    secrets = {
        PASSWORD: site.mqtt.password_file,
        KEY: site.mqtt.key_file,
        WEBHOOK: site.webhook and site.webhook.url_file,
        WEATHER_KEY: site.weather and site.weather.key_file,
    }
    credentials = [f"LoadCredential={key}:{_literal(path.absolute())}\n" for key, path in secrets.items() if path]
    in_a_home = any(path.is_relative_to(home) for path in _needed(site, config, model) for home in _HOMES)
    groups = {group.gr_name for group in grp.getgrall()} & {"video", "render"}
    return Template(Path(__file__).with_name("edgeshm.service").read_text()).substitute(
        name=name,
        command=" ".join(map(_argument, words)),
        credentials="".join(credentials),
        groups=" ".join(sorted(groups)),
        protect_home="read-only" if in_a_home else "yes",
    )


def out_of_reach(site: Site, config: Path | None, model: Path | None) -> list[Path]:
    """What the service needs but, as a user of its own with a private /tmp, could not read."""

    def closed(path: Path) -> bool:
        folders_open = all(folder.stat().st_mode & stat.S_IXOTH for folder in path.parents)
        return not (folders_open and path.stat().st_mode & stat.S_IROTH) or any(map(path.is_relative_to, _PRIVATE))

    return [path for path in _needed(site, config, model) if path.exists() and closed(path)]


def _needed(site: Site, config: Path | None, model: Path | None) -> list[Path]:
    paths = Path(sys.executable), Path(sys.prefix), Path(__file__).parent, config, model
    return [path.resolve() for path in (*paths, site.mqtt.ca_file, site.mqtt.cert_file) if path]


def _literal(text: object) -> str:
    if not str(text).isprintable() or str(text).endswith("\\"):
        raise InputError(f"{str(text)!r} cannot stand in a unit file. Rename it.")
    return str(text).replace("%", "%%")


def _argument(word: object) -> str:
    """Quoted as systemd.service(5) asks."""
    text = _literal(word).replace("$", "$$")
    return text if re.fullmatch(r"[\w/.+-]+", text) else '"{}"'.format(re.sub(r'(["\\])', r"\\\1", text))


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
