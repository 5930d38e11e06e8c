"""The certificate that the webhooks serve with.

Each process is its own certificate authority, whose key never leaves its memory. So there is no Secret to guard or to
share, and a renewal changes nothing that the API server knows.
"""

import base64
import datetime
import re
import secrets
import ssl
import tempfile
from collections.abc import Collection

from moorline_common import certificates
from moorline_common.certificates import CertificateRequest, KeyPair
from moorline_common.runtime.clock import Clock

_LIFE = datetime.timedelta(days=30)
_MOST_AUTHORITIES = 16
_PEM = re.compile(r"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----\n?", re.DOTALL)


class ServingCertificate:
    def __init__(self, clock: Clock) -> None:
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._clock = clock
        self._authority = certificates.new_authority(f"webhooks {secrets.token_hex(6)}", self._now())
        self._pair: KeyPair | None = None
        self.serve(["localhost"])

    def serve(self, hosts: Collection[str]) -> None:
        """Serves under these names from the next connection on. It renews the certificate when that is due."""
        request = CertificateRequest("webhooks", [certificates.host(name) for name in hosts], [certificates.SERVER])
        if self._pair and self._pair.serves(request, self._authority, self._now()):
            return
        pair = certificates.sign(request, self._authority, self._now(), _LIFE)
        with tempfile.NamedTemporaryFile("w") as file:  # Python reads a key from nothing but a file
            file.write(pair.key_text + pair.certificate_text)
            file.flush()
            self.context.load_cert_chain(file.name)
        self._pair = pair

    def added_to(self, ca_bundle: str) -> str:
        """Returns a `caBundle` with this process's authority. The oldest others make room, and add themselves again."""
        own = self._authority.certificate_text
        trusted = _PEM.findall(base64.b64decode(ca_bundle).decode(errors="replace"))
        if own in trusted:
            return ca_bundle
        return base64.b64encode("".join([own, *trusted][:_MOST_AUTHORITIES]).encode()).decode()

    def _now(self) -> datetime.datetime:
        return datetime.datetime.fromtimestamp(self._clock.time(), datetime.UTC)
