"""HTTP requests to the tests' own servers, past any proxy."""

import ssl
import urllib.error
import urllib.request

_UNVERIFIED = urllib.request.HTTPSHandler(context=ssl._create_unverified_context())  # as in a kubelet's probes
_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}), _UNVERIFIED)


def read(url):
    with _OPENER.open(url, timeout=20) as response:
        return response.read().decode()


def status(url):
    """None if nothing answers."""
    try:
        read(url)
    except urllib.error.HTTPError as error:
        return error.code
    except OSError:
        return None
    return 200
