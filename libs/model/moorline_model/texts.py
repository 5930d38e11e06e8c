"""Keeps text that users can make as long as they like within bounds."""


def cut(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"
