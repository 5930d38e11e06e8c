"""A client's credentials for the bus: a folder laid out like a Kubernetes TLS Secret.

The certificate says who the client is, and the server's settings say what that client may do.
"""

import hashlib
import ssl
from dataclasses import dataclass
from pathlib import Path

from moorline_common.errors import SettingsError

AUTHORITY, CERTIFICATE, KEY = "ca.crt", "tls.crt", "tls.key"
SITES = "sites"
"""In the folders of the hub's services: the fleet's sites, one name on each line."""
SCOPE = "scope.conf"
"""In a confined submitter's folder: a line with its namespaces, and one with its clusters. An empty one is no limit."""


def inbox_of(identity: str) -> str:
    """Where replies to this client go. No other may listen there."""
    return f"_INBOX.{hashlib.sha256(identity.encode()).hexdigest()[:24]}"


@dataclass(frozen=True)
class Credentials:
    identity: str
    expires: float
    tls: ssl.SSLContext
    folder: Path

    def sites(self) -> tuple[str, ...]:
        """Reads the fleet's sites afresh, since one can be added while a service runs."""
        path = self.folder / SITES
        return tuple(path.read_text().split()) if path.exists() else ()

    def scope(self) -> tuple[str, ...]:
        """Returns the names in the subjects that a confined submitter may use. Other credentials have none."""
        path = self.folder / SCOPE
        return tuple(path.read_text().splitlines()) if path.exists() else ()

    @staticmethod
    def load(folder: Path) -> "Credentials":
        from cryptography import x509  # an open bus is spared the import

        name = CERTIFICATE
        try:
            certificate = x509.load_pem_x509_certificate((folder / name).read_bytes())
            names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
            (identity,) = names.get_values_for_type(x509.UniformResourceIdentifier)
            tls = ssl.create_default_context(cafile=folder / (name := AUTHORITY))
            tls.load_cert_chain(folder / CERTIFICATE, folder / (name := KEY), password="")
        except (ssl.SSLError, ValueError, x509.ExtensionNotFound):
            raise SettingsError(
                f"{folder / name} is not what `moorline credentials` makes for a client, or belongs to another"
            ) from None
        except OSError as error:
            raise SettingsError(f"cannot read the credentials: {folder / name}: {error.strerror}") from None
        return Credentials(identity, certificate.not_valid_after_utc.timestamp(), tls, folder)
