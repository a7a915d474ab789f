"""Checks for whoever commissions or repairs a gateway."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from edgeshm.errors import InputError
from edgeshm.forecast.open_meteo import current_forecast
from edgeshm.forecast.views import open_view
from edgeshm.model import TrainedModel
from edgeshm.readings import Channel
from edgeshm.readings.time import HOUR, MINUTE, format_time, from_datetime, wall_time
from edgeshm.readings.validity import UNBOUNDED, ErrorCodes
from edgeshm.site import Site
from edgeshm.site.channels import is_pattern
from edgeshm.site.training import WeatherSettings
from edgeshm.text import listed
from edgeshm_device.health import zone_fault
from edgeshm_device.inputs.payloads import PayloadDecoder, reading_topics
from edgeshm_device.inputs.weather import NOT_TRAINED_FOR_IT
from edgeshm_device.mqtt import Topics
from edgeshm_device.mqtt.link import connected
from edgeshm_device.outputs.webhook import Webhook
from edgeshm_device.storage import DATABASE, MEGABYTE
from edgeshm_device.storage.folder import is_running, visiting
from edgeshm_device.storage.journal import Journal
from edgeshm_device.storage.log import Log
from edgeshm_device.storage.models import InstalledModels, LoadedModel, load_model
from edgeshm_device.storage.recent import LastDay
from edgeshm_export.record import export_record

_WRITTEN = from_datetime(datetime(2026, 1, 1), None)  # a clock before this code was written has not been set
_GPU_DEVICES = ("/dev/nvidiactl", "/dev/nvmap")


class CheckResult(NamedTuple):
    verdict: Literal["ok", "warn", "FAIL"]
    subject: str
    text: str


@dataclass
class LastReadings:
    """Each channel's last (time, value), from the store and from listening. `live`: how far stamps led the clock."""

    last: dict[str, tuple[int, float]] = field(default_factory=dict)
    live: list[int] = field(default_factory=list)


def examine(site: Site, model_folder: Path | None, state: Path, listen_s: float) -> Iterator[CheckResult]:
    gpu_faults: list[str] = []
    loaded, finding = _model(model_folder, state, gpu_faults)
    model, heard = loaded.model if loaded else None, LastReadings()
    channels = {channel.name: channel for channel in model.manifest.channels} if model else {}
    for name in (*channels, *site.named_channels):
        known, given = channels.get(name, Channel(name)), site.channel(name)
        channels[name] = Channel(name, given.role or known.role, given.unit or known.unit)
    zone = site.timezone or (model.manifest.zone if model else None)
    yield from _settings(site, model)
    yield finding
    if fault := zone_fault(site, loaded):
        yield CheckResult("FAIL", "model", fault)
    yield _gpu(model, gpu_faults)
    if site.weather and site.weather.is_service:
        yield _weather(site.weather, model)
    yield from _disk(site, state, heard)
    yield from _broker(site, zone, listen_s, heard)
    channels |= {name: Channel(name) for name in heard.last if name not in channels and site.channel(name).limits}
    yield _limits(site, channels.values())
    if patterns := [one for one in site.unmatched_tables({*channels, *heard.last}) if is_pattern(one)]:
        yield CheckResult("warn", "limits", f"These patterns match no channel: {_names(patterns)}. Check them.")
    yield from _channels(channels.values(), heard, listen_s)
    yield _units(site, model, channels.values(), heard)
    yield _clock(heard, zoned=zone is not None)


def _names(names: Sequence[str]) -> str:
    return listed(names, 12)


def _settings(site: Site, model: TrainedModel | None) -> Iterator[CheckResult]:
    yield CheckResult("ok", "config", f"Site '{site.name}', with {len(site.channels)} channels listed.")
    trained = {channel.name for channel in model.manifest.channels} if model else set(site.channels)
    if others := [name for name in site.named_channels if name not in trained]:
        yield CheckResult(
            "warn", "config", f"Not in the model, so only limits apply. Check the names: {_names(others)}."
        )
    if site.webhook is None:
        yield CheckResult("warn", "webhook", "None is set, so alarms reach only those who subscribe. See [webhook].")
        return
    try:
        Webhook(site.webhook)
        yield CheckResult("ok", "webhook", f"Set for level {site.webhook.level} and up. Try it with --test-alarm.")
    except InputError as error:
        yield CheckResult("FAIL", "webhook", str(error))


def _model(folder: Path | None, state: Path, gpu_faults: list[str]) -> tuple[LoadedModel | None, CheckResult]:
    installed = InstalledModels(state)
    if folder is None and (current := installed.choice().current):
        folder = installed.path(current)
    if folder is None:
        return None, CheckResult("warn", "model", "There is none, so only limits are checked. Use `edgeshm deploy`.")
    try:
        loaded = load_model(folder, gpu_faults.append, must_run=True)
    except InputError as error:
        return None, CheckResult("FAIL", "model", str(error))
    return loaded, CheckResult("ok", "model", f"{loaded.model.id} passes its checksums and its known-answer test.")


def _gpu(model: TrainedModel | None, faults: list[str]) -> CheckResult:
    record = model and export_record(model)
    if faults:
        return CheckResult("FAIL", "gpu", faults[0])
    if record and record.engine:
        return CheckResult("ok", "gpu", "The TensorRT engine gives the known answer.")
    if model and any(Path(device).exists() for device in _GPU_DEVICES):
        return CheckResult(
            "warn", "gpu", "There is a GPU but no engine. To use it, run `edgeshm export MODEL --trt` here."
        )
    return CheckResult("ok", "gpu", "Not used.")


def _weather(settings: WeatherSettings, model: TrainedModel | None) -> CheckResult:
    try:
        current_forecast(settings, 24)
    except InputError as error:
        return CheckResult("warn", "weather", f"{error} Forecasts will be made without it.")
    if model and not open_view(model.manifest.forecast.view).weather_service:
        return CheckResult("warn", "weather", NOT_TRAINED_FOR_IT)
    return CheckResult("ok", "weather", "Open-Meteo gives a forecast for this place.")


def _limits(site: Site, channels: Iterable[Channel]) -> CheckResult:
    targets = [channel.name for channel in channels if channel.role == "target"]
    if bare := [name for name in targets if not site.channel(name).limits]:
        return CheckResult("warn", "limits", f"Targets with no limit: {_names(bare)}. Set `limits` under [channels].")
    if not targets and not site.has_limits:
        return CheckResult(
            "FAIL", "limits", "With no model and no limits nothing is watched. Set some under [channels]."
        )
    return CheckResult("ok", "limits", f"All {len(targets)} targets have one.")


def _disk(site: Site, state: Path, heard: LastReadings) -> Iterator[CheckResult]:
    used = 0
    if (state / DATABASE).exists():
        try:
            with visiting(state) as database:
                used, recent = database.size(), LastDay.from_log(Log(database))
                heard.last |= {name: last for at, name in enumerate(database.channels()) if (last := recent.last(at))}
                if database.is_sound():
                    yield CheckResult(
                        "ok",
                        "store",
                        f"Not damaged: {used / MEGABYTE:.1f} MB, {Journal(database).count_unsent()} unsent.",
                    )
                else:
                    yield CheckResult(
                        "FAIL", "store", f"{state / DATABASE} is damaged. Stop the gateway and move it away."
                    )
        except InputError as error:
            yield CheckResult("FAIL", "store", str(error))
    if not is_running(state):
        yield CheckResult("warn", "gateway", f"None is running on {state}.")
    free_mb = (
        shutil.disk_usage(next(path for path in (state, *state.resolve().parents) if path.exists())).free // MEGABYTE
    )
    if free_mb < 4 * site.storage.reserve_mb:
        yield CheckResult("FAIL", "disk", f"Only {free_mb} MB are free. Free some space.")
    elif free_mb + used / MEGABYTE < site.storage.max_size_mb:
        yield CheckResult("warn", "disk", f"{free_mb} MB are free, so it fills before the cap. Lower `max_size_mb`.")
    else:
        yield CheckResult("ok", "disk", f"{free_mb} MB are free.")


def _broker(site: Site, zone: str | None, listen_s: float, heard: LastReadings) -> Iterator[CheckResult]:
    decoder, own, topics, faults = PayloadDecoder(site, zone), Topics(site.name), set(), {}
    try:
        with connected(site.mqtt, *reading_topics(site)) as link:
            for message in link.listen(listen_s):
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
            yield CheckResult("FAIL" if link.refusal else "ok", "broker", link.refusal or site.mqtt.broker)
    except InputError as error:
        yield CheckResult("FAIL", "broker", str(error))
        return
    yield CheckResult("ok", "topics", f"Heard in {listen_s:g} s: {_names(sorted(topics)) or 'none'}.")
    for topic in list(faults)[:5]:
        yield CheckResult("FAIL", "topics", f"A message on {topic} is rejected: {faults[topic]}.")


def _channels(channels: Iterable[Channel], heard: LastReadings, listen_s: float) -> Iterator[CheckResult]:
    expected = {channel.name: channel for channel in channels}
    newest = float(np.median([time for time, _ in heard.last.values()] or [0]))
    lately = {name for name, (time, _) in heard.last.items() if time > newest - 6 * HOUR}
    if missing := [name for name, channel in expected.items() if name not in lately and channel.role != "ignored"]:
        fix = f"Check their topics and names, or --listen for longer than {listen_s:g} s."
        yield CheckResult("warn", "channels", f"Expected but not heard: {_names(missing)}. {fix}")
    elif expected:
        yield CheckResult("ok", "channels", "Every one that is expected has been heard.")
    if unexpected := sorted(lately - expected.keys()):
        yield CheckResult(
            "warn", "channels", f"Stored, but with no limit or model: {_names(unexpected)}. See [channels]."
        )


def _units(site: Site, model: TrainedModel | None, channels: Iterable[Channel], heard: LastReadings) -> CheckResult:
    """A wrong unit or scale shows as a reading far outside what the channel can give."""
    last, codes = {name: value for name, (_, value) in heard.last.items()}, ErrorCodes(site.files.missing)
    if failed := [f"{name} sends {value:.7g}" for name, value in last.items() if codes.suspects(np.array([value]))[0]]:
        return CheckResult("warn", "units", f"Error codes: {_names(failed)}. Check these sensors and their cables.")
    odd, judged = [], 0
    for channel in channels:
        bounds = _plausible(site, model, channel)
        if bounds and channel.name in last:
            value, judged = last[channel.name], judged + 1
            if not bounds[0] <= value <= bounds[1]:
                odd.append(f"{channel.name} reads {value:.4g} ({bounds[0]:.4g} to {bounds[1]:.4g} expected)")
    if odd:
        return CheckResult("warn", "units", f"{_names(odd)}. Check the unit, and `scale` and `offset` in [[sources]].")
    if not judged:
        return CheckResult("warn", "units", "Not checked: no reading was heard of a channel whose range is known.")
    return CheckResult("ok", "units", f"{judged} channels read plausibly.")


def _plausible(site: Site, model: TrainedModel | None, channel: Channel) -> tuple[float, float] | None:
    given = site.channel(channel.name)
    if given.valid:
        return given.valid
    lowest, highest = site.validity([channel], "UTC").possible[:, 0]
    if channel.unit and highest < UNBOUNDED[1]:
        return lowest, highest
    past = model.history.select([channel]).values if model else np.empty(0)
    if not np.isfinite(past).any():
        return None
    # The history is only days long, so it is widened enough for the seasons.
    low, high, offset = np.nanmin(past), np.nanmax(past), sum(one.offset for one in given.offsets)
    return low - 5 * (high - low) - offset, high + 5 * (high - low) - offset


def _clock(heard: LastReadings, *, zoned: bool) -> CheckResult:
    now = wall_time()
    if now < _WRITTEN:
        return CheckResult(
            "FAIL", "clock", f"It says {format_time(now, 'UTC')}, so TLS will fail. Set it, or set up NTP."
        )
    ahead = float(np.median(heard.live or [0]))
    if abs(ahead) > 20 * MINUTE:
        fix = "Check both clocks and `timezone`." if zoned else "If the loggers keep local time, set `timezone`."
        way = "ahead of" if ahead > 0 else "behind"
        return CheckResult("warn", "clock", f"Readings are stamped {abs(ahead) / HOUR:.1f} h {way} this machine. {fix}")
    compared = "and the readings agree" if heard.live else "with no live reading to compare"
    return CheckResult("ok", "clock", f"It says {format_time(now // MINUTE * MINUTE, 'UTC')}, {compared}.")
