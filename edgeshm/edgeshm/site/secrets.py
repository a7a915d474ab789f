"""Secrets that site.toml names. No message here repeats one."""

import ipaddress
import os
from pathlib import Path

from edgeshm.errors import InputError

WEATHER_KEY = "weather-key"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def secret_path(credential: str, configured: Path | None) -> Path | None:
    """systemd's copy comes first, because the original may be readable by root alone."""
    folder = os.environ.get("CREDENTIALS_DIRECTORY")
    return Path(folder, credential) if folder and Path(folder, credential).exists() else configured


def read_secret(credential: str, configured: Path | None) -> str | None:
    path = secret_path(credential, configured)
    try:
        return path.read_text("utf-8-sig").rstrip("\r\n") if path else None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path and who may read it.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it again as that.") from None
