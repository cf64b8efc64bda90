"""An HTTP proxy on loopback that fails on demand, in front of one server on loopback."""

import http.client
import socket
import ssl
import struct
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


class Loopback(ThreadingHTTPServer):
    """A server on a free port, which serves within a `with` block."""

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.closed = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closed.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Clients are killed in mid-request on purpose."""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def body(self):
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def answer(self, status, data, headers=(), sent=None):
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in ("content-length", "transfer-encoding", "connection"):
                self.send_header(name, value)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data[:sent])

    def log_message(self, *_):
        pass


class Proxy(Loopback):
    """The Host header is passed on as it came, so S3 signatures hold. With `ca_pem`, the server speaks TLS."""

    def __init__(self, upstream, ca_pem=None):
        super().__init__(_Forwarder)
        self.upstream = urlsplit(upstream).netloc
        self.tls = ca_pem and ssl.create_default_context(cadata=ca_pem)
        # The server's own answers, as (method, path, status).
        self.answered = []
        self.heal()

    def fail(self, fault, matching="", times=float("inf")):
        """Requests whose "METHOD path" holds `matching` meet the fault, that many times.

        down resets the connection, stall never answers, refuse answers 503, forbid 403, cut sends half of
        the body, garble changes a byte of it, and a number delays the request by that many seconds.
        A function gets the body, and returns the one to send.
        """
        self.fault, self.matching, self.times, self.failures = fault, matching, times, 0

    def heal(self):
        self.fail(None, times=0)


class _Forwarder(Handler):
    def forward(self):
        proxy, body, fault = self.server, self.body(), None
        if proxy.failures < proxy.times and proxy.matching in f"{self.command} {self.path}":
            fault = proxy.fault
            proxy.failures += 1
        self.close_connection = fault in ("down", "stall", "cut")
        if fault == "down":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        elif fault == "stall":
            proxy.closed.wait()
        elif fault in ("refuse", "forbid"):
            status, code = (503, b"SlowDown") if fault == "refuse" else (403, b"AccessDenied")
            self.answer(status, b"<Error><Code>%b</Code><Message>No.</Message></Error>" % code)
        else:
            if isinstance(fault, (int, float)):
                proxy.closed.wait(fault)
            self.relay(body, fault)

    def relay(self, body, fault):
        address, tls = self.server.upstream, self.server.tls
        upstream = http.client.HTTPSConnection(address, context=tls) if tls else http.client.HTTPConnection(address)
        try:
            upstream.request(self.command, self.path, body, {n: v for n, v in self.headers.items() if n != "Expect"})
            response = upstream.getresponse()
            data = response.read()
        finally:
            upstream.close()
        self.server.answered.append((self.command, self.path, response.status))
        if fault == "garble" and data:
            data = data[:-1] + bytes([data[-1] ^ 1])
        if callable(fault):
            data = fault(data)
        with suppress(OSError):
            self.answer(
                response.status,
                data,
                response.getheaders(),
                len(data) // 2 if fault == "cut" and response.status == 200 else None,
            )

    do_GET = do_PUT = do_POST = do_DELETE = forward
