"""The gateway's web pages. This module is the read-only server for the status page and `/metrics`."""

import logging
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from threading import Thread
from typing import Any
from urllib.parse import parse_qs, urlsplit

from edgeshm.site.gateway import StatusPageSettings
from edgeshm.site.secrets import is_loopback
from edgeshm_device.outputs.status import GatewayView

log = logging.getLogger(__name__)


class _Server(ThreadingHTTPServer):
    def __init__(self, view: Callable[[], GatewayView], settings: StatusPageSettings) -> None:
        self.view, self.local = view, is_loopback(settings.host)
        self.address_family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
        super().__init__((settings.host, settings.port), _Handler)

    def server_bind(self) -> None:
        TCPServer.server_bind(self)  # HTTPServer's own asks DNS for its name, which can hang with no uplink

    def handle_error(self, request: Any, client_address: Any) -> None:
        log.debug("A request for the status page failed.", exc_info=True)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10

    def do_GET(self) -> None:
        asked = urlsplit(self.path)
        # Otherwise any web site could read a loopback page, by pointing its own name at 127.0.0.1.
        if self.server.local and not is_loopback(urlsplit(f"//{self.headers['Host']}").hostname or ""):
            self.send_error(HTTPStatus.MISDIRECTED_REQUEST)
        elif asked.path == "/":
            from edgeshm_device.console.live import live_page

            page = parse_qs(asked.query).get("page", ["1"])[0][:4]
            self._answer(live_page(self.server.view(), int(page) if page.isdecimal() else 1).encode(), "text/html")
        elif asked.path == "/metrics":
            from edgeshm_device.outputs.metrics import metrics

            self._answer(metrics(self.server.view()), "text/plain; version=0.0.4")
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def _answer(self, body: bytes, kind: str) -> None:
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass


@contextmanager
def serving(view: Callable[[], GatewayView], settings: StatusPageSettings | None) -> Iterator[str | None]:
    """Yields the fault if the port cannot be opened. The gateway then runs without its page."""
    server = fault = None
    if settings:
        try:
            server = _Server(view, settings)
            log.info("The status page is on %s, port %d.", settings.host, settings.port)
            Thread(target=server.serve_forever, args=(0.2,), name="status page", daemon=True).start()
        except OSError as error:
            fault = f"Cannot listen on {settings.host}:{settings.port}: {error.strerror}. Check [status_page]."
    try:
        yield fault
    finally:
        if server:
            server.shutdown()
            server.server_close()
