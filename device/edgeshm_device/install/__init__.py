"""The systemd unit and the broker's configuration."""
