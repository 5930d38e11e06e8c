"""Keeps text that users can make as long as they like within bounds."""


def cut(text: str, most: int) -> str:
    """Shortens the text to at most `most` characters, with an ellipsis where it was cut."""
    return text if len(text) <= most else text[: most - 1] + "…"
