"""Makes and reads X.509 certificates. The caller supplies the time."""

import datetime
import ipaddress
from collections.abc import Sequence
from typing import NamedTuple

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

SERVER, CLIENT = ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH
_AUTHORITY_LIFE = datetime.timedelta(days=20 * 365)
_CLOCK_SKEW = datetime.timedelta(hours=1)


class CertificateRequest(NamedTuple):
    """What a certificate should say: its common name, its alternative names and its key usages."""

    title: str
    names: Sequence[x509.GeneralName]
    purposes: Sequence[x509.ObjectIdentifier]


class KeyPair(NamedTuple):
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    @staticmethod
    def read(certificate: str, key: str) -> "KeyPair":
        """Parses a certificate and its key from PEM. Raises ValueError."""
        try:
            public = x509.load_pem_x509_certificate(certificate.encode())
            private = serialization.load_pem_private_key(key.encode(), None)
        except (ValueError, TypeError):
            raise ValueError("it is not a certificate and an unencrypted key in PEM") from None
        if not isinstance(private, ec.EllipticCurvePrivateKey) or private.public_key() != public.public_key():
            raise ValueError("the key does not belong to the certificate")
        return KeyPair(public, private)

    @property
    def certificate_text(self) -> str:
        return self.certificate.public_bytes(serialization.Encoding.PEM).decode()

    @property
    def key_text(self) -> str:
        return self.key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        ).decode()

    def serves(self, request: CertificateRequest, authority: "KeyPair", now: datetime.datetime) -> bool:
        """Returns whether the authority signed this for the requested names, and over a third of its life is left."""
        start, end = self.certificate.not_valid_before_utc, self.certificate.not_valid_after_utc
        try:
            self.certificate.verify_directly_issued_by(authority.certificate)
        except (ValueError, InvalidSignature):
            return False
        names = self.certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        return set(names) == set(request.names) and now < end - (end - start) / 3


def host(name: str) -> x509.GeneralName:
    """Returns a host as an alternative name: an IP address if it is one, or else a DNS name."""
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)


def client(title: str, identity: str) -> CertificateRequest:
    """Returns the request for a client certificate whose identity is a URI."""
    return CertificateRequest(title, [x509.UniformResourceIdentifier(identity)], [CLIENT])


def new_authority(title: str, now: datetime.datetime) -> KeyPair:
    """Makes a self-signed certificate authority."""
    key = ec.generate_private_key(ec.SECP256R1())
    draft = _draft(title, key, now, _AUTHORITY_LIFE, authority=True).issuer_name(_name(title))
    return KeyPair(draft.sign(key, hashes.SHA256()), key)


def sign(request: CertificateRequest, authority: KeyPair, now: datetime.datetime, life: datetime.timedelta) -> KeyPair:
    """Makes a new key, and a certificate for it that the authority signs."""
    key = ec.generate_private_key(ec.SECP256R1())
    draft = (
        _draft(request.title, key, now, life, authority=False)
        .issuer_name(authority.certificate.subject)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.key.public_key()), critical=False)
        .add_extension(x509.SubjectAlternativeName(request.names), critical=False)
        .add_extension(x509.ExtendedKeyUsage(request.purposes), critical=False)
    )
    return KeyPair(draft.sign(authority.key, hashes.SHA256()), key)


def _name(title: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"Moorline {title}")])


def _draft(
    title: str, key: ec.EllipticCurvePrivateKey, now: datetime.datetime, life: datetime.timedelta, *, authority: bool
) -> x509.CertificateBuilder:
    usage = x509.KeyUsage(
        digital_signature=not authority,
        key_cert_sign=authority,
        crl_sign=authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(_name(title))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + life)
        .add_extension(x509.BasicConstraints(ca=authority, path_length=0 if authority else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )
