"""How talking to another part of Moorline, or to a cluster, can fail."""


class RemoteError(Exception):
    """The base of the failures that are to be expected from another process. They are no bugs, and get no traceback."""


class Unavailable(RemoteError):
    """No answer came, or no definite one. A request that ended this way may still take effect."""


class NoResponder(Unavailable):
    """Nobody was listening, or nobody took the request, so it had no effect."""


class Unreadable(Unavailable):
    """A stored record is damaged, or of a later version."""


class Rejected(RemoteError):
    """The other side understood the request and said no. Raised in a handler, it becomes that answer."""


class Conflict(RemoteError):
    """A write lost a compare-and-swap: someone else changed the record or object first."""


class SettingsError(Exception):
    """A service cannot run as it was set up, and starting it again would not help."""


class ListenError(SettingsError):
    """A service cannot serve where its flags say. That is an error of the command line, and is not logged."""
