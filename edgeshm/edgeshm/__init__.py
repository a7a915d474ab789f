"""What every stage shares: site config, files, the time grid, the monitor and the model folder."""
