"""From the bytes that sensors publish to readings."""
