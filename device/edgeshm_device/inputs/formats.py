"""The shapes in which loggers publish. Each reader yields records; none of them interprets a time or a value."""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from pydantic_core import from_json

from edgeshm.site.gateway import Source
from edgeshm_device.inputs import LONGEST_NAME

_MOST_FIELDS = 10_000


class PayloadError(ValueError):
    """A message, or a part of one, cannot be used."""


class Relative(float):
    """A time in seconds from now."""


class Record(NamedTuple):
    stamp: object
    fields: dict[str, Any]
    device: object = None


def parse_json(payload: bytes) -> Any:
    """NaN is let through so that it costs one reading rather than the message. Nesting stops at 200 levels."""
    try:
        return from_json(payload, allow_inf_nan=True)
    except ValueError as error:
        raise PayloadError(f"it is not JSON ({error})") from None


def follow(document: Any, path: str | None) -> Any:
    """What stands at a dotted path, or None. A number steps into an array."""
    for key in path.split(".") if path else ():
        if isinstance(document, list):
            document = document[int(key)] if key.isdecimal() and int(key) < len(document) else None
        else:
            document = document.get(key) if isinstance(document, dict) else None
    return document


def _as_list(found: Any) -> list[Any]:
    return found if isinstance(found, list) else [found]


def _expect(found: Any, kind: type, name: str) -> Any:
    if not isinstance(found, kind):
        raise PayloadError(f"it has no {'array' if kind is list else 'object'} at `{name}`")
    return found


def _is_name(given: object) -> bool:
    return isinstance(given, str) and len(given) <= LONGEST_NAME


def _paired(names: list[Any], values: Any, name: str) -> dict[str, Any]:
    if len(_expect(values, list, name)) != len(names) or not all(map(_is_name, names)):
        raise PayloadError(f"its `{name}` do not match its field names")
    return dict(zip(names, values, strict=True))


def read_own(document: Any, channel: str | None) -> Iterator[Record]:
    """edgeshm's own format, on `readings` or on `readings/<channel>`."""
    for row in _as_list(document):
        if channel is None:
            yield Record(follow(row, "time"), _expect(follow(row, "values"), dict, "values"))
        elif not isinstance(row, dict):
            yield Record(None, {channel: row})
        elif "value" in row:
            yield Record(row.get("time"), {channel: row["value"]})
        else:
            raise PayloadError("it has no `value`")


def _read_json(payload: bytes, source: Source, _topic: str) -> Iterator[Record]:
    document = parse_json(payload)
    if source.records == "*":
        groups = list(_expect(document, dict, "the top").items())
    else:
        # Telegraf wraps its records only when it batches them.
        records = follow(document, source.records)
        groups = [(None, document if records is None else records)]
    for device, records in groups:
        for record in _as_list(records):
            fields = _flatten(_expect(follow(record, source.values), dict, source.values or "the top"))
            if source.values is None:
                fields.pop(source.time, None)
                fields.pop(source.device or "", None)
            if source.device:
                named = follow(record, source.device)
                device = follow(document, source.device) if named is None else named
            yield Record(follow(record, source.time), fields, device)


def _flatten(fields: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested objects and arrays become dotted names, as decoders often give them: `tilt.x`."""
    if len(prefix) > LONGEST_NAME:
        raise PayloadError("its field names are too long or too deeply nested")
    flat: dict[str, Any] = {}
    for name, value in fields.items():
        if isinstance(value, list | dict) and len(flat) + len(value) > _MOST_FIELDS:
            raise PayloadError(f"a record has more than {_MOST_FIELDS} fields")
        if isinstance(value, list):
            value = {str(index): item for index, item in enumerate(value)}
        if isinstance(value, dict):
            flat |= _flatten(value, f"{prefix}{name}.")
        else:
            flat[prefix + name] = value
    return flat


def _read_csijson(payload: bytes, source: Source, _topic: str) -> Iterator[Record]:
    document = parse_json(payload)
    names = [follow(field, "name") for field in _expect(follow(document, "head.fields"), list, "head.fields")]
    device = source.device and follow(document, source.device)
    for row in _expect(follow(document, "data"), list, "data"):
        yield Record(follow(row, "time"), _paired(names, follow(row, "vals"), "vals"), device)


def _read_geojson(payload: bytes, source: Source, _topic: str) -> Iterator[Record]:
    document = parse_json(payload)
    # Campbell's manuals spell it both ways.
    properties = follow(document, "properties") or follow(document, "Properties")
    names = _expect(follow(properties, "observationNames"), list, "properties.observationNames")
    device = source.device and follow({"properties": properties}, source.device)
    for stamp, values in _expect(follow(properties, "observations"), dict, "properties.observations").items():
        yield Record(stamp, _paired(names, values, "observations"), device)


def _read_senml(payload: bytes, _source: Source, _topic: str) -> Iterator[Record]:
    """RFC 8428: a base field holds until it is given again, and a time below 2**28 counts from now."""
    base = {"bn": "", "bt": 0, "bv": 0}
    for record in _expect(parse_json(payload), list, "the top"):
        if any(label.endswith("_") for label in _expect(record, dict, "a record")):
            raise PayloadError("it has a SenML extension that must be understood")
        base |= {label: record[label] for label in base if label in record}
        if "v" not in record:
            continue
        parts: list[Any] = [base["bt"], record.get("t", 0), base["bv"], record["v"]]
        names: list[Any] = [base["bn"], record.get("n", "")]
        if not all(type(part) in (int, float) and not abs(part) > 1e300 for part in parts):
            raise PayloadError("a SenML time or value is not a finite number")
        if not all(map(_is_name, names)):
            raise PayloadError("a SenML name is not short text")
        time = parts[0] + parts[1]
        yield Record(Relative(time) if time < 2**28 else time, {"".join(names): parts[2] + parts[3]})


_NAME = r"(?:\\.|[^\\,= ])+"
_FIELD = rf'({_NAME})=("(?:\\.|[^\\"])*"|[^,=" ]+)'
_LINE = re.compile(
    rf"(?P<name>(?:\\.|[^\\, ])+)(?P<tags>(?:,{_NAME}={_NAME})*) +(?P<fields>{_FIELD}(?:,{_FIELD})*)"
    r"(?: +(?P<time>-?\d{1,19}))?"
)
_LONGEST_LINE = 65536


def _unescape(text: str) -> str:
    return re.sub(r"\\([,= ])", r"\1", text)


def _read_influx(payload: bytes, source: Source, _topic: str) -> Iterator[Record]:
    for line in payload.decode(errors="replace").split("\n"):
        line = line.strip()
        if not line or line.startswith("#"):
            continue
        found = _LINE.fullmatch(line) if len(line) <= _LONGEST_LINE else None
        if not found:
            raise PayloadError("it is not Influx line protocol")
        tags = {_unescape(key): _unescape(tag) for key, tag in re.findall(f",({_NAME})=({_NAME})", found["tags"])}
        fields = {
            _unescape(key): value.rstrip("iu") for key, value in re.findall(_FIELD, found["fields"]) if value[0] != '"'
        }
        device = source.device and follow({"name": _unescape(found["name"]), "tags": tags}, source.device)
        yield Record(found["time"] and int(found["time"]), fields, device)


def _read_number(payload: bytes, _source: Source, topic: str) -> Iterator[Record]:
    yield Record(None, {topic: payload.decode(errors="replace")})


READERS: dict[str, Callable[[bytes, Source, str], Iterator[Record]]] = {
    "json": _read_json,
    "csijson": _read_csijson,
    "geojson": _read_geojson,
    "senml": _read_senml,
    "influx": _read_influx,
    "number": _read_number,
}
