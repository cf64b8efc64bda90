"""Loopback servers for the cases that a plain S3 server does not offer."""

import datetime
import ipaddress
import os
import subprocess
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import boto3
from botocore.config import Config
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from harness import s3
from harness.tools import TESTBED, eventually, free_port, program

KMS_KEY = "warmstart-test"


@contextmanager
def scripted(answer):
    """Serves `answer(request) -> (status, headers, body)`. Yields the URL and the requests so far."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            requests.append(self)
            status, headers, body = answer(self)
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_PUT = do_POST = respond
        protocol_version = "HTTP/1.1"

        def end_headers(self):
            self.close_connection = True
            self.send_header("Connection", "close")
            super().end_headers()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()


@dataclass
class SecureServer(s3.Server):
    ca: Path

    def client(self):
        config = Config(retries={"total_max_attempts": 1})
        options = {"endpoint_url": self.endpoint, "verify": str(self.ca), "config": config}
        return boto3.client("s3", "us-east-1", **options, **s3.CREDENTIALS)


@contextmanager
def secure_minio(folder):
    """MinIO with a key service, behind TLS from a private CA."""
    port, ca = free_port(), _issue(folder / "certs")
    environment = {
        **os.environ,
        "S3_BIN": str(Path(program("minio")).parent),
        "MINIO_KMS_SECRET_KEY": f"{KMS_KEY}:{'A' * 43}=",
    }
    command = [TESTBED / "s3.sh", "minio", folder, "127.0.0.1", str(port)]
    with (folder / "log").open("w") as log, subprocess.Popen(command, env=environment, stdout=log, stderr=log) as minio:
        try:
            server = SecureServer(f"https://127.0.0.1:{port}", ca)
            eventually(server.answers, 90, "MinIO answers over TLS", pause=0.3)
            yield server
        finally:
            minio.kill()


def _issue(folder):
    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    now, day, pem = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1), serialization.Encoding.PEM

    def certificate(name, public, *extensions):
        issuer, subject = (x509.Name.from_rfc4514_string(f"CN={each}") for each in ("ca", name))
        builder = x509.CertificateBuilder(issuer, subject, public, x509.random_serial_number(), now - day, now + day)
        identifiers = (
            x509.SubjectKeyIdentifier.from_public_key(public),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()),
        )
        for extension in (*extensions, *identifiers):
            builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        return builder.sign(ca_key, hashes.SHA256()).public_bytes(pem)

    signs_certificates = x509.KeyUsage(False, False, False, False, False, True, False, False, False)
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    (folder / "CAs").mkdir(parents=True)
    ca = folder / "CAs/ca.crt"
    ca.write_bytes(certificate("ca", ca_key.public_key(), x509.BasicConstraints(True, None), signs_certificates))
    (folder / "public.crt").write_bytes(certificate("minio", key.public_key(), loopback))
    (folder / "private.key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return ca
