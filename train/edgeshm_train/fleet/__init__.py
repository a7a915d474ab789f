"""Training many sites at once. Only `job` and `trial` run on workers, and only they need the `train` extra."""
