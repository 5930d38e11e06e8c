"""Opens the port that a flag such as `--listen` names, or says in one line why that cannot be done."""

import errno
import os
import socket
import ssl

from aiohttp import web

from moorline_common.errors import ListenError

_CAUSES = {
    errno.EADDRINUSE: "the port is in use",
    errno.EADDRNOTAVAIL: "this machine does not have that address",
    errno.EACCES: "this user may not open that port",
}


def parse_listen(flag: str, text: str) -> tuple[str, int]:
    """Returns the host and the port of `HOST:PORT`. An empty host stands for all addresses. Raises ListenError."""
    host, _, port = text.rpartition(":")
    if not (port.isascii() and port.isdecimal() and len(port) <= 5 and int(port) < 2**16):
        raise ListenError(f"{flag} {text}: expected HOST:PORT, with a port from 0 to 65535")
    return host, int(port)


async def listen(runner: web.AppRunner, flag: str, host: str, port: int, tls: ssl.SSLContext | None = None) -> int:
    """Starts to serve, and returns the port, which the system chooses in place of 0. Raises ListenError."""
    try:
        await web.TCPSite(runner, host.strip("[]") or None, port, ssl_context=tls).start()
    except (socket.gaierror, ValueError):
        cause = "the host is neither an IP address nor a name that resolves"
    except OSError as error:
        cause = _CAUSES.get(error.errno or 0) or (os.strerror(error.errno) if error.errno else str(error))
    else:
        return int(runner.addresses[0][1])
    raise ListenError(f"cannot listen on {host}:{port}: {cause}; give another {flag}")
