"""The gateway service: MQTT, payloads, the durable store and the status page."""
