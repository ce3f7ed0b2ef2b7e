"""Starts a Drumlin server for a script, and reads what the process uses. The readings need Linux."""

import os
import re
import secrets
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psycopg

PASSWORD = secrets.token_hex(12)


@dataclass
class Server:
    url: str
    pid: int
    folder: Path

    def connect(self) -> psycopg.Connection:
        return psycopg.connect(self.url, autocommit=True, prepare_threshold=None)

    def _status_bytes(self, field: str) -> int:
        return int(Path(f"/proc/{self.pid}/status").read_text().split(field + ":")[1].split()[0]) << 10

    def resident_bytes(self) -> int:
        return self._status_bytes("VmRSS")

    def peak_bytes(self) -> int:
        """The most that was resident since the last call."""
        peak = self._status_bytes("VmHWM")
        Path(f"/proc/{self.pid}/clear_refs").write_text("5")
        return peak

    def cpu_seconds(self) -> float:
        user, system = Path(f"/proc/{self.pid}/stat").read_text().rsplit(")", 1)[1].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def open_files(self) -> int:
        return len(os.listdir(f"/proc/{self.pid}/fd"))

    def disk_bytes(self) -> int:
        total = 0
        for folder, _, names in os.walk(self.folder):
            for name in names:
                with suppress(FileNotFoundError):
                    total += os.path.getsize(os.path.join(folder, name))
        return total


@contextmanager
def launch(binary: str, folder: Path, *flags: str) -> Iterator[Server]:
    """The server takes a free loopback port, and is handed over once it has said which."""
    command = [binary, "serve", "--data", str(folder), "--listen", "127.0.0.1", "--port", "0", *flags]
    env = {"DRUMLIN_LOG_LEVEL": "error"} | os.environ | {"DRUMLIN_PASSWORD": PASSWORD}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            address = process.stdout and re.search(r"127\.0\.0\.1:\d+", process.stdout.readline())
            if not address:
                raise RuntimeError("the server did not start")
            yield Server(f"postgresql://postgres:{PASSWORD}@{address[0]}/postgres", process.pid, folder)
        finally:
            process.terminate()
