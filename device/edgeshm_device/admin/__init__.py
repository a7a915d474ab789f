"""What the commands that install, check and answer a gateway do."""
