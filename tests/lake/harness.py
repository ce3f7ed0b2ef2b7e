"""A Drumlin server for one test, and a relay that lets a test bend what the lake answers."""

import http.client
import json
import os
import re
import ssl
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import front
import psycopg
import pytest

PASSWORD = "drumlin"
KEYS = "'{}', '{}'".format(*front.ADMIN)
WAIT_SECONDS_MAX = 60
Rows = list[tuple[Any, ...]]


class Drumlin:
    """Relative paths in SQL lead into `folder`."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.log = folder, folder / "server.log"
        self.environment = os.environ | {"DRUMLIN_PASSWORD": PASSWORD}
        self.start()

    def start(self) -> None:
        command = [os.environ["DRUMLIN"], "serve", "--data", "data", "--port", "0"]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                command, cwd=self.folder, env=self.environment, stdout=subprocess.PIPE, stderr=log, text=True
            )
        assert self.process.stdout
        address = re.search(r"127\.0\.0\.1:\d+", self.process.stdout.readline())
        assert address, self.log.read_text()
        self.address = address[0]
        self.connection = self.connect()

    def connect(self, user: str = "postgres") -> psycopg.Connection:
        return psycopg.connect(f"postgresql://{user}:{PASSWORD}@{self.address}/postgres", autocommit=True)

    def kill(self) -> None:
        self.process.kill()
        self.process.communicate()
        self.connection.close()

    def restart(self) -> None:
        self.kill()
        self.start()

    def __call__(self, sql: str) -> Rows:
        cursor = self.connection.execute(sql.encode())
        return cursor.fetchall() if cursor.description else []

    def value(self, sql: str) -> Any:
        [(value,)] = self(sql)
        return value

    def text(self, sql: str) -> str:
        return "\n".join(" ".join(map(str, row)) for row in self(sql))

    def refusal(self, sql: str) -> str:
        """The SQLSTATE, the message and the hint."""
        with pytest.raises(psycopg.Error) as caught:
            self(sql)
        return f"{caught.value.sqlstate} {caught.value}"


def eventually(holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + WAIT_SECONDS_MAX
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@dataclass
class Request:
    method: str
    path: str
    headers: dict[str, str]
    body: bytes


@dataclass
class Reply:
    status: int
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)

    @staticmethod
    def of(status: int, content: Any) -> "Reply":
        return Reply(status, json.dumps(content).encode())


class Relay(ThreadingHTTPServer):
    """Passes requests on to one of the lake's servers. `answer` may be replaced, and `requests` records them."""

    request_queue_size = 128

    def __init__(self, target: str, tls: ssl.SSLContext | None = None) -> None:
        super().__init__(("127.0.0.1", 0), RelayHandler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.target, self.url = urlsplit(target).netloc, f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.requests: list[Request] = []
        self.answer: Callable[[Request], Reply] = self.forward
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def forward(self, request: Request) -> Reply:
        connection = http.client.HTTPConnection(self.target)
        connection.request(request.method, request.path, request.body or None, request.headers)
        reply = connection.getresponse()
        return Reply(reply.status, reply.read(), dict(reply.headers))

    def edit_tables(self, edit: Callable[[dict[str, Any]], object]) -> None:
        """Lets `edit` change each reply that loads a table."""

        def answer(request: Request) -> Reply:
            reply = self.forward(request)
            if b'"metadata"' not in reply.body:
                return reply
            content = json.loads(reply.body)
            edit(content)
            return Reply.of(reply.status, content)

        self.answer = answer

    def attach(self, name: str = "unity", more: str = "") -> str:
        return front.statement("drumlin", name).replace(front.FRONT, self.url).removesuffix(";") + more

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A client that hangs up is no fault: tests cancel queries and kill servers."""
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)

    def stop(self) -> None:
        self.shutdown()
        self.server_close()


class RelayHandler(BaseHTTPRequestHandler):
    server: Relay

    def relay(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", "0")))
        request = Request(self.command, self.path, dict(self.headers), body)
        self.server.requests.append(request)
        reply = self.server.answer(request)
        self.send_response_only(reply.status)
        for name, value in ({"Content-Length": str(len(reply.body))} | reply.headers).items():
            if name.lower() != "transfer-encoding":
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply.body)

    do_GET = do_HEAD = do_POST = do_DELETE = relay
