"""Checks for whoever commissions or mends a gateway."""

import shutil
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from edgeshm.clock import HOUR, MINUTE, format_time, from_datetime
from edgeshm.errors import InputError
from edgeshm.folder import Model
from edgeshm.quantities import standard_unit
from edgeshm.site import Site
from edgeshm.table import Channel
from edgeshm_device.health import zone_fault
from edgeshm_device.mqtt.link import connected
from edgeshm_device.mqtt.topics import Topics
from edgeshm_device.payloads.decoder import Decoder, reading_topics
from edgeshm_device.payloads.stamps import wall_time
from edgeshm_device.state.folder import MEGABYTE, is_running, visiting
from edgeshm_device.state.models import Loaded, ModelShelf, load
from edgeshm_device.state.recent import Recent
from edgeshm_device.state.store import DATABASE
from edgeshm_device.webhook import Webhook
from edgeshm_export.record import export_record

_WRITTEN = from_datetime(datetime(2026, 1, 1), None)  # a clock before this code was written has not been set
_TEMPERATURES = {"°c": (-60, 90), "°f": (-76, 194), "k": (213, 363)}
_GPU_DEVICES = ("/dev/nvidiactl", "/dev/nvmap")


class Finding(NamedTuple):
    verdict: Literal["ok", "warn", "FAIL"]
    subject: str
    text: str


@dataclass
class Heard:
    """Each channel's last (time, value), from the store and from listening. `live`: how far stamps led the clock."""

    last: dict[str, tuple[int, float]] = field(default_factory=dict)
    live: list[int] = field(default_factory=list)


def examine(site: Site, model_folder: Path | None, state: Path, listen_s: float) -> Iterator[Finding]:
    gpu_faults: list[str] = []
    loaded, finding = _model(model_folder, state, gpu_faults)
    model, heard = loaded.model if loaded else None, Heard()
    channels = {channel.name: channel for channel in model.manifest.channels} if model else {}
    for name, given in site.channels.items():
        known = channels.get(name, Channel(name))
        channels[name] = Channel(name, given.role or known.role, given.unit or known.unit)
    zone = site.timezone or (model.manifest.zone if model else None)
    yield from _settings(site, model)
    yield finding
    if fault := zone_fault(site, loaded):
        yield Finding("FAIL", "model", fault)
    yield _gpu(model, gpu_faults)
    yield _limits(site, channels.values())
    yield from _disk(site, state, heard)
    yield from _broker(site, zone, listen_s, heard)
    yield from _channels(channels.values(), heard, listen_s)
    yield _units(site, model, channels.values(), heard)
    yield _clock(heard, zoned=zone is not None)


def _listed(names: Iterable[str]) -> str:
    names = list(names)
    return ", ".join(names[:12]) + (f" and {len(names) - 12} more" if len(names) > 12 else "")


def _settings(site: Site, model: Model | None) -> Iterator[Finding]:
    yield Finding("ok", "config", f"Site '{site.name}', with {len(site.channels)} channels listed.")
    trained = {channel.name for channel in model.manifest.channels} if model else set(site.channels)
    if others := [name for name in site.channels if name not in trained]:
        yield Finding("warn", "config", f"Not in the model, so only limits apply. Check the names: {_listed(others)}.")
    if site.webhook is None:
        yield Finding("warn", "webhook", "None is set, so alarms reach only those who subscribe. See [webhook].")
        return
    try:
        Webhook(site.webhook)
        yield Finding("ok", "webhook", f"Set for level {site.webhook.level} and up. Try it with --test-alarm.")
    except InputError as error:
        yield Finding("FAIL", "webhook", str(error))


def _model(folder: Path | None, state: Path, gpu_faults: list[str]) -> tuple[Loaded | None, Finding]:
    shelf = ModelShelf(state)
    if folder is None and (current := shelf.choice().current):
        folder = shelf.path(current)
    if folder is None:
        return None, Finding("warn", "model", "There is none, so only limits are checked. Use `edgeshm deploy`.")
    try:
        loaded = load(folder, gpu_faults.append)
    except InputError as error:
        return None, Finding("FAIL", "model", str(error))
    return loaded, Finding("ok", "model", f"{loaded.model.id} passes its checksums and its known-answer test.")


def _gpu(model: Model | None, faults: list[str]) -> Finding:
    record = model and export_record(model)
    if faults:
        return Finding("FAIL", "gpu", faults[0])
    if record and record.engine:
        return Finding("ok", "gpu", "The TensorRT engine gives the known answer.")
    if model and any(Path(device).exists() for device in _GPU_DEVICES):
        return Finding("warn", "gpu", "There is a GPU but no engine. To use it, run `edgeshm export MODEL --trt` here.")
    return Finding("ok", "gpu", "Not used.")


def _limits(site: Site, channels: Iterable[Channel]) -> Finding:
    targets = [channel.name for channel in channels if channel.role == "target"]
    if bare := [name for name in targets if name not in site.channels or not site.channels[name].limits]:
        return Finding("warn", "limits", f"Targets with no limit: {_listed(bare)}. Set `limits` under [channels].")
    if not targets:
        return Finding("FAIL", "limits", "With no model and no limits nothing is watched. Set some under [channels].")
    return Finding("ok", "limits", f"All {len(targets)} targets have one.")


def _disk(site: Site, state: Path, heard: Heard) -> Iterator[Finding]:
    used = 0
    if (state / DATABASE).exists():
        try:
            with visiting(state) as store:
                used, recent = store.size(), Recent.from_store(store)
                heard.last |= {name: last for at, name in enumerate(store.channels()) if (last := recent.last(at))}
                if store.is_sound():
                    yield Finding("ok", "store", f"Sound: {used / MEGABYTE:.1f} MB, {store.count_unsent()} unsent.")
                else:
                    yield Finding("FAIL", "store", f"{state / DATABASE} is damaged. Stop the gateway and move it away.")
        except InputError as error:
            yield Finding("FAIL", "store", str(error))
    if not is_running(state):
        yield Finding("warn", "gateway", f"None is running on {state}.")
    free_mb = (
        shutil.disk_usage(next(path for path in (state, *state.resolve().parents) if path.exists())).free // MEGABYTE
    )
    if free_mb < 4 * site.storage.reserve_mb:
        yield Finding("FAIL", "disk", f"Only {free_mb} MB are free. Free some space.")
    elif free_mb + used / MEGABYTE < site.storage.max_size_mb:
        yield Finding("warn", "disk", f"{free_mb} MB are free, so it fills before the cap. Lower `max_size_mb`.")
    else:
        yield Finding("ok", "disk", f"{free_mb} MB are free.")


def _broker(site: Site, zone: str | None, listen_s: float, heard: Heard) -> Iterator[Finding]:
    decoder, own, topics, faults = Decoder(site, zone), Topics(site.name), set(), {}
    try:
        with connected(site.mqtt, *reading_topics(site)) as link:
            deadline = time.monotonic() + listen_s
            while time.monotonic() < deadline:
                for message in link.receive(0.1):
                    if own.is_output(message.topic):
                        continue
                    decoded = decoder.decode(message, wall_time())
                    topics.add(message.topic)
                    if decoded.fault:
                        faults[message.topic] = decoded.fault
                    for row in decoded.rows:
                        heard.last |= {name: (row.stamp.time, value) for name, value in row.values.items()}
                    if decoded.rows and not message.retained:
                        heard.live.append(decoded.rows[-1].stamp.time - wall_time())
            yield Finding("FAIL", "broker", link.refusal) if link.refusal else Finding("ok", "broker", site.mqtt.broker)
    except InputError as error:
        yield Finding("FAIL", "broker", str(error))
        return
    yield Finding("ok", "topics", f"Heard in {listen_s:g} s: {_listed(sorted(topics)) or 'none'}.")
    for topic in list(faults)[:5]:
        yield Finding("FAIL", "topics", f"A message on {topic} is rejected: {faults[topic]}.")


def _channels(channels: Iterable[Channel], heard: Heard, listen_s: float) -> Iterator[Finding]:
    expected = {channel.name: channel for channel in channels}
    newest = float(np.median([time for time, _ in heard.last.values()] or [0]))
    lately = {name for name, (time, _) in heard.last.items() if time > newest - 6 * HOUR}
    if missing := [name for name, channel in expected.items() if name not in lately and channel.role != "ignored"]:
        fix = f"Check their topics and names, or --listen for longer than {listen_s:g} s."
        yield Finding("warn", "channels", f"Expected but not heard: {_listed(missing)}. {fix}")
    elif expected:
        yield Finding("ok", "channels", "Every one that is expected has been heard.")
    if unexpected := sorted(lately - expected.keys()):
        yield Finding("warn", "channels", f"Heard but not watched: {_listed(unexpected)}. List them under [channels].")


def _units(site: Site, model: Model | None, channels: Iterable[Channel], heard: Heard) -> Finding:
    """A wrong unit or scale shows as a reading far outside what the channel can give."""
    odd, judged = [], 0
    for channel in channels:
        bounds = _plausible(site, model, channel)
        if bounds and channel.name in heard.last:
            value, judged = heard.last[channel.name][1], judged + 1
            if not bounds[0] <= value <= bounds[1]:
                odd.append(f"{channel.name} reads {value:.4g} ({bounds[0]:.4g} to {bounds[1]:.4g} expected)")
    if odd:
        return Finding("warn", "units", f"{_listed(odd)}. Check the unit, and `scale` and `offset` in [[sources]].")
    if not judged:
        return Finding("warn", "units", "Not checked: no reading was heard of a channel whose range is known.")
    return Finding("ok", "units", f"{judged} channels read plausibly.")


def _plausible(site: Site, model: Model | None, channel: Channel) -> tuple[float, float] | None:
    given = site.channels.get(channel.name)
    if given and given.valid:
        return given.valid
    if bounds := _TEMPERATURES.get(standard_unit(channel.unit) or ""):
        return bounds
    past = model.history.select([channel]).values if model else np.empty(0)
    if not np.isfinite(past).any():
        return None
    # The history is only days long, so it is widened enough for the seasons.
    low, high, offset = np.nanmin(past), np.nanmax(past), sum(one.offset for one in given.offsets) if given else 0
    return low - 5 * (high - low) - offset, high + 5 * (high - low) - offset


def _clock(heard: Heard, *, zoned: bool) -> Finding:
    now = wall_time()
    if now < _WRITTEN:
        return Finding("FAIL", "clock", f"It says {format_time(now, 'UTC')}, so TLS will fail. Set it, or set up NTP.")
    ahead = float(np.median(heard.live or [0]))
    if abs(ahead) > 20 * MINUTE:
        fix = "Check both clocks and `timezone`." if zoned else "If the loggers keep local time, set `timezone`."
        way = "ahead of" if ahead > 0 else "behind"
        return Finding("warn", "clock", f"Readings are stamped {abs(ahead) / HOUR:.1f} h {way} this machine. {fix}")
    compared = "and the readings agree" if heard.live else "with no live reading to compare"
    return Finding("ok", "clock", f"It says {format_time(now // MINUTE * MINUTE, 'UTC')}, {compared}.")
