"""The gateway in Prometheus's text format."""

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)

from edgeshm.readings.time import SECOND
from edgeshm_device.outputs.status import GatewayView


def metrics(view: GatewayView) -> bytes:
    disable_created_metrics()  # the counters here are made anew for each request
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)

    def gauge(name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"edgeshm_{name}", meaning, labels, registry=registry)

    def counter(name: str, meaning: str) -> Counter:
        return Counter(f"edgeshm_{name}", meaning, registry=registry)

    gauge("connected", "1 while the broker is connected.").set(view.connected)
    gauge("storing", "1 while readings reach the disk.").set(view.status.storing)
    gauge("store_bytes", "Space in use in the database.").set(view.stored_bytes)
    gauge("outbox", "Events waiting to be sent.").set(view.unsent)
    gauge("model_loaded", "1 while a model is running.").set(view.status.model is not None)
    if view.forecast:
        gauge("forecast_origin_seconds", "Time of the newest forecast.").set(view.forecast.origin / SECOND)
    counter("readings", "Distinct readings stored.").inc(view.status.readings)
    counter("duplicates", "Readings dropped as duplicates.").inc(view.status.duplicates)
    counter("rejected", "Messages of which some or all could not be used.").inc(view.status.rejected)
    levels = gauge("alarm_level", "Level of each active alarm.", "kind", "channel")
    for alarm in view.alarms:
        if alarm.active:
            levels.labels(alarm.kind, alarm.channel).set(alarm.level)
    values = gauge("reading", "Each channel's last reading, in its own unit. NaN if it was not valid.", "channel")
    times = gauge("reading_time_seconds", "Time of each channel's last reading.", "channel")
    for name, (stamps, readings) in view.readings().items():
        times.labels(name).set(stamps[-1] / SECOND)
        values.labels(name).set(readings[-1])
    return generate_latest(registry)
