"""Detectors, and the life cycle of the alarms that they raise."""
