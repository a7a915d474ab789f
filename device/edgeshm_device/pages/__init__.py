"""The status page, the metrics and the monthly report."""
