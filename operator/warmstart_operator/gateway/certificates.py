"""The gateway's certificates, issued at run time and kept in a Secret.

A pod trusts only the CAs that existed when it was created. So a new CA is published two years before it first signs.
"""

import ipaddress
import re
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

AUTHORITY_LIFE = timedelta(days=3650)
LEAF_LIFE = timedelta(days=90)
_ANNOUNCED = timedelta(days=730) + LEAF_LIFE
_RENEWED = timedelta(days=30)

Pair = tuple[x509.Certificate, ec.EllipticCurvePrivateKey]


def renewed(data: Mapping[str, bytes], hosts: Sequence[str], now: datetime) -> dict[str, bytes]:
    """The Secret's data as it should be now. It equals `data` if nothing is due."""
    authorities = [pair for pair in _load(data, "ca") if pair[0].not_valid_after_utc > now]
    if not authorities or authorities[-1][0].not_valid_after_utc < now + _ANNOUNCED:
        authorities.append(_issue(f"warmstart CA {now:%Y-%m-%d}", [], None, now))
    leaves = [pair for pair in _load(data, "tls")[:1] if _serves(pair[0], hosts, authorities, now)]
    if not leaves:
        signer = next(pair for pair in authorities if pair[0].not_valid_after_utc > now + LEAF_LIFE)
        leaves = [_issue("warmstart gateway", hosts, signer, now)]
    return {**_dump(authorities, "ca"), **_dump(leaves, "tls")}


def _serves(leaf: x509.Certificate, hosts: Sequence[str], authorities: list[Pair], now: datetime) -> bool:
    try:
        covered = set(leaf.extensions.get_extension_for_class(x509.SubjectAlternativeName).value)
        signer = leaf.extensions.get_extension_for_class(x509.AuthorityKeyIdentifier).value
    except x509.ExtensionNotFound:
        return False
    known = [x509.AuthorityKeyIdentifier.from_issuer_public_key(key.public_key()) for _, key in authorities]
    return leaf.not_valid_after_utc > now + _RENEWED and covered.issuperset(map(_name, hosts)) and signer in known


def _issue(name: str, hosts: Sequence[str], signer: Pair | None, now: datetime) -> Pair:
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
    issuer, issuer_key = (signer[0].subject, signer[1]) if signer else (subject, key)
    usage = x509.KeyUsage(True, False, False, False, False, signer is None, False, False, False)
    builder = (
        x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(hours=1))
        .not_valid_after(now + (LEAF_LIFE if signer else AUTHORITY_LIFE))
        .add_extension(x509.BasicConstraints(signer is None, None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer_key.public_key()), critical=False)
    )
    if signer:
        builder = builder.add_extension(x509.SubjectAlternativeName(map(_name, hosts)), critical=False)
        builder = builder.add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
    return builder.sign(issuer_key, hashes.SHA256()), key


def _name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _load(data: Mapping[str, bytes], stem: str) -> list[Pair]:
    """A certificate that cannot be read counts as absent, so a new one is issued."""
    try:
        certificates = x509.load_pem_x509_certificates(data[f"{stem}.crt"])
        blocks = re.findall(rb"-----BEGIN.+?-----END[^\n]+", data[f"{stem}.key"], re.DOTALL)
        pairs = zip(certificates, (serialization.load_pem_private_key(block, None) for block in blocks), strict=True)
        return [
            (c, k) for c, k in pairs if isinstance(k, ec.EllipticCurvePrivateKey) and c.public_key() == k.public_key()
        ]
    except (KeyError, ValueError, TypeError):
        return []


def _dump(pairs: list[Pair], stem: str) -> dict[str, bytes]:
    pem, clear = serialization.Encoding.PEM, serialization.NoEncryption()
    return {
        f"{stem}.crt": b"".join(certificate.public_bytes(pem) for certificate, _ in pairs),
        f"{stem}.key": b"".join(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, clear) for _, key in pairs),
    }
