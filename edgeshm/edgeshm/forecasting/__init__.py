"""From closed grid steps to forecasts, with numpy and a runner alone."""
