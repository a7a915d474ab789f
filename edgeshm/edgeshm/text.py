"""Other people's text, made safe to print."""


def one_line(text: str) -> str:
    """Names and reasons come from files and the network, and must not forge log lines or drive a terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in text)
