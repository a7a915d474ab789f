"""Secrets and certificates. No message here repeats a secret."""

import ssl

from edgeshm.errors import InputError
from edgeshm.site.gateway import MqttSettings
from edgeshm.site.secrets import is_loopback, read_secret, secret_path

PASSWORD = "mqtt-password"
KEY = "mqtt-key"
WEBHOOK = "webhook-url"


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
