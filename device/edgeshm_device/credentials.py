"""Secrets and certificates. No message here repeats a secret."""

import ipaddress
import os
import ssl
from pathlib import Path

from edgeshm.errors import InputError
from edgeshm.site.gateway import MqttSettings

PASSWORD = "mqtt-password"
KEY = "mqtt-key"
WEBHOOK = "webhook-url"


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


def broker_password(settings: MqttSettings) -> str | None:
    password = read_secret(PASSWORD, settings.password_file) if settings.username else None
    exposed = settings.address.scheme == "mqtt" and not is_loopback(settings.address.hostname or "")
    if password and exposed and not settings.plain_password:
        raise InputError(
            f"The password would travel unencrypted to {settings.broker}. Use mqtts://, "
            "or on a network that you trust set `plain_password = true` under [mqtt]."
        )
    return password


def broker_tls(settings: MqttSettings) -> ssl.SSLContext | None:
    """The broker's certificate and host name are always verified."""
    if settings.address.scheme != "mqtts":
        return None
    try:
        context = ssl.create_default_context(cafile=settings.ca_file)
    except OSError as error:
        raise InputError(f"Cannot use {settings.ca_file}: {error}. `ca_file` must be a PEM certificate.") from None
    if settings.cert_file:
        try:
            # An empty password makes an encrypted key fail, where OpenSSL would wait at a prompt.
            context.load_cert_chain(settings.cert_file, secret_path(KEY, settings.key_file), password="")
        except OSError as error:
            raise InputError(
                f"Cannot use {settings.cert_file} with its key: {error}. Both must be PEM, the key unencrypted."
            ) from None
    return context
