"""Models, fitting, calibration, backtests, experiments and reports."""
