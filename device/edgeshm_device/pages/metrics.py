"""The gateway in Prometheus's text format."""

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)

from edgeshm.clock import SECOND
from edgeshm_device.gateway import Gateway


def metrics(gateway: Gateway) -> bytes:
    disable_created_metrics()  # the counters here are made anew for each request
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)

    def gauge(name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"edgeshm_{name}", meaning, labels, registry=registry)

    with gateway.lock:
        ledger, counts = gateway.ledger, gateway.ledger.arrivals.counts
        totals = [
            ("readings", "Distinct readings stored.", ledger.stored_readings),
            ("duplicates", "Readings dropped as duplicates.", counts.duplicates),
            ("rejected", "Messages of which some or all could not be used.", counts.rejected),
        ]
        gauge("connected", "1 while the broker is connected.").set(gateway.link.ready)
        gauge("storing", "1 while readings reach the disk.").set(ledger.store.durable)
        gauge("store_bytes", "Space in use in the database.").set(ledger.size)
        gauge("outbox", "Events waiting to be sent.").set(gateway.unsent)
        gauge("model_loaded", "1 while a model is running.").set(ledger.loaded is not None)
        if gateway.forecast:
            gauge("forecast_origin_seconds", "Time of the newest forecast.").set(gateway.forecast.origin / SECOND)
        active = [(alarm.event, alarm.level) for alarm in ledger.monitor.standing() if alarm.active]
        last = [(name, ledger.arrivals.recent.last(number)) for name, number in ledger.arrivals.numbers.items()]
    for name, meaning, total in totals:
        Counter(f"edgeshm_{name}", meaning, registry=registry).inc(total)
    levels = gauge("alarm_level", "Level of each active alarm.", "kind", "channel")
    for event, level in active:
        levels.labels(event.kind, event.channel).set(level)
    values = gauge("reading", "Each channel's last reading, in its own unit.", "channel")
    times = gauge("reading_time_seconds", "Time of each channel's last reading.", "channel")
    for name, reading in last:
        if reading:
            times.labels(name).set(reading[0] / SECOND)
            values.labels(name).set(reading[1])
    return generate_latest(registry)
