"""Self-signed ECDSA P-256 certificates. Only this module pays for importing `cryptography`."""

import ipaddress
import secrets
from datetime import datetime, timedelta, timezone

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

_SIGNATURE = ec.ECDSA(hashes.SHA256())
_CLOCK_SKEW = timedelta(days=1)

# TLS trusts a pinned certificate as a root. CA:FALSE alone does not stop a root from vouching for
# other certificates; together with this key usage it does.
NO_AUTHORITY = x509.BasicConstraints(ca=False, path_length=None)
_SIGNING_ONLY = x509.KeyUsage(
    digital_signature=True,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    key_cert_sign=False,
    crl_sign=False,
    encipher_only=False,
    decipher_only=False,
)


def generate(hosts: list[str], expires: int) -> tuple[bytes, bytes]:
    """Return a new private key and its certificate, both in PEM."""
    key = ec.generate_private_key(ec.SECP256R1())
    # A server lists its pinned subjects to any caller, so a subject must not name its owner.
    # It must be unique too: of two roots with one subject, TLS tries only the first.
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, secrets.token_hex(16))])
    purposes = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
    certificate = (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(datetime.now(timezone.utc) - _CLOCK_SKEW)
        .not_valid_after(datetime.fromtimestamp(expires, timezone.utc))
        .add_extension(NO_AUTHORITY, critical=True)
        .add_extension(_SIGNING_ONLY, critical=True)
        .add_extension(x509.ExtendedKeyUsage(purposes), critical=False)
        .add_extension(x509.SubjectAlternativeName(map(_host_name, hosts)), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return private, certificate.public_bytes(pem)


def _host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def sign(private_pem: bytes, message: bytes) -> bytes:
    key = serialization.load_pem_private_key(private_pem, password=None)
    assert isinstance(key, ec.EllipticCurvePrivateKey)
    return key.sign(message, _SIGNATURE)


def find_fault(pem: bytes, until: int, signature: bytes, message: bytes) -> str | None:
    """Say why a certificate on a card must not be pinned, if there is a reason."""
    try:
        certificate = x509.load_pem_x509_certificate(pem)
        key = certificate.public_key()
        extensions = [extension.value for extension in certificate.extensions]
    except (ValueError, UnsupportedAlgorithm, x509.DuplicateExtension, x509.InvalidVersion):
        return "its certificate cannot be read"
    if certificate.public_bytes(serialization.Encoding.PEM) != pem:
        return "it holds something besides its certificate"
    if not isinstance(key, ec.EllipticCurvePublicKey) or not isinstance(key.curve, ec.SECP256R1):
        return "its key is not ECDSA P-256"
    if NO_AUTHORITY not in extensions or _SIGNING_ONLY not in extensions:
        return "its certificate could vouch for other certificates"
    try:
        key.verify(signature, message, _SIGNATURE)
    except InvalidSignature:
        return "it was changed after its owner signed it"
    if until > certificate.not_valid_after_utc.timestamp():
        return "it claims a longer life than its certificate has"
    return None
