"""How talking to another part of Moorline can fail."""


class Unavailable(Exception):
    """No answer, or no definite one. A request that ended this way may still take effect."""


class NoResponder(Unavailable):
    """Nobody was listening, or nobody took the request, so it had no effect."""


class Unreadable(Unavailable):
    """A stored record is damaged, or of a later version."""


class Rejected(Exception):
    """The other side understood the request and said no. Raised in a handler, it becomes that answer."""


class SettingsError(Exception):
    """A service cannot run as it was set up, and starting it again would not help."""
