"""The site.toml tables that the gateway reads."""

from typing import Annotated, Literal
from urllib.parse import SplitResult, urlsplit

from pydantic import AfterValidator, Field, model_validator

from edgeshm.clock import DAY, SECOND
from edgeshm.site.section import Duration, Section, SitePath, Zone


def split_address(given: str, *schemes: str) -> SplitResult:
    """The messages never repeat the address, which may hold a secret."""
    try:
        address = urlsplit(given)
        usable = (
            address.scheme in schemes and address.hostname and address.hostname.encode("idna") and address.port != 0
        )
    except ValueError:
        usable = False
    if not usable:
        raise ValueError(f"write the address like {' or '.join(f'{scheme}://host:port' for scheme in schemes)}.")
    if "@" in address.netloc:
        raise ValueError("the address must not hold a user name or password.")
    return address


def _topic_filter(given: str) -> str:
    *levels, last = given.split("/")
    wild = [level for level in levels if level != "+"] + [last] * (last not in ("+", "#"))
    if not given or not given.isprintable() or any("+" in level or "#" in level for level in wild):
        raise ValueError("this is no MQTT topic. '+' stands for one whole level, and '#' for all the last ones.")
    return given


class MqttSettings(Section):
    """The `[mqtt]` table."""

    broker: str = "mqtt://localhost:1883"
    protocol: Literal["auto", "5", "3.1.1"] = "auto"
    client_id: str | None = Field(None, min_length=1, max_length=200)
    username: str | None = None
    password_file: SitePath | None = None
    plain_password: bool = False
    ca_file: SitePath | None = None
    cert_file: SitePath | None = None
    key_file: SitePath | None = None
    stamp: bool = False
    commands: bool = False
    max_payload_kb: int = Field(1024, ge=1, le=8192)

    @property
    def address(self) -> SplitResult:
        return split_address(self.broker, "mqtt", "mqtts")

    @model_validator(mode="after")
    def _consistent(self) -> "MqttSettings":
        if self.address.scheme == "mqtt" and (self.ca_file or self.cert_file):
            raise ValueError("certificates are given but `broker` does not use TLS. Start it with mqtts://.")
        if self.key_file and not self.cert_file:
            raise ValueError("`key_file` needs `cert_file`.")
        if self.password_file and not self.username:
            raise ValueError("`password_file` needs `username`.")
        return self


class SourceField(Section):
    """Where one of a source's fields goes: the channel reads `field * scale + offset`."""

    channel: str = Field(min_length=1)
    scale: float = 1.0
    offset: float = 0.0

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: object) -> object:
        return {"channel": given} if isinstance(given, str) else given


class Source(Section):
    """One `[[sources]]` table: a topic on which loggers publish in their own format."""

    topic: Annotated[str, AfterValidator(_topic_filter)]
    format: Literal["json", "csijson", "geojson", "senml", "influx", "number"] = "json"
    records: str | None = None
    time: str = "time"
    values: str | None = None
    device: str | None = None
    device_level: int | None = Field(None, ge=1)
    time_unit: Literal["s", "ms", "us", "ns"] | None = None
    timezone: Zone | None = None
    ignore_zone: bool = False
    stamp: bool = False
    fields: dict[str, SourceField] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _consistent(self) -> "Source":
        if self.format == "number" and not self.stamp:
            raise ValueError("a bare number has no time. Set `stamp = true` to give it the gateway's.")
        if self.device and self.device_level:
            raise ValueError("give `device` or `device_level`, not both.")
        if self.format != "json" and (paths := sorted(self.model_fields_set & {"records", "time", "values"})):
            raise ValueError(f"`{paths[0]}` is only for the format 'json'. Remove it.")
        return self


class StorageSettings(Section):
    """The `[storage]` table."""

    keep: Duration = Field(1096 * DAY, ge=DAY)
    max_size_mb: int = Field(4000, ge=1)
    reserve_mb: int = Field(16, ge=0)
    commit_every: Duration = Field(SECOND, le=60 * SECOND)


class StatusPageSettings(Section):
    """The `[status_page]` table. Without it, the gateway listens on no port."""

    host: str = "127.0.0.1"
    port: int = Field(8750, ge=1, le=65535)


class WebhookSettings(Section):
    """The `[webhook]` table."""

    url: str | None = Field(None, repr=False)
    url_file: SitePath | None = None
    level: int = Field(2, ge=1, le=3)

    @model_validator(mode="after")
    def _consistent(self) -> "WebhookSettings":
        if (self.url is None) == (self.url_file is None):
            raise ValueError("give `url` or `url_file`.")
        if self.url is not None:
            split_address(self.url, "http", "https")
        return self


class GatewaySections(Section):
    """Top-level tables, such as `[mqtt]`."""

    mqtt: MqttSettings = MqttSettings()
    sources: tuple[Source, ...] = ()
    storage: StorageSettings = StorageSettings()
    status_page: StatusPageSettings | None = None
    webhook: WebhookSettings | None = None
