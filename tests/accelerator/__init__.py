"""What it takes to run the GPU code on a machine that has no GPU."""
