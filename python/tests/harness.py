"""A temporary home with its local cluster or a fleet, and scripts that run in it."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import textwrap
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

#: Only a broken test waits this long, however busy the machine.
DEADLINE_SECONDS = 60


def eventually(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + DEADLINE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "timed out waiting"
        time.sleep(0.01)


def is_alive(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def cluster(*words: str) -> str:
    return subprocess.run(["cluster", *words], check=True, stdout=subprocess.PIPE, text=True).stdout


def listed(*words: str) -> list[Any]:
    return [json.loads(line) for line in cluster(*words, "--json").splitlines()]


def stop_local_cluster(home: Path) -> None:
    for lock in home.glob("hosts/*/local/lock"):
        with contextlib.suppress(OSError, ValueError):
            pid = int(lock.read_text())
            if lock.resolve() in (each.resolve() for each in Path(f"/proc/{pid}/fd").iterdir()):
                os.kill(pid, signal.SIGTERM)
                eventually(lambda: not is_alive(pid))  # noqa: B023


def start_script(text: str) -> subprocess.Popen[str]:
    Path("script.py").write_text(textwrap.dedent(text))
    return subprocess.Popen(
        [sys.executable, "script.py"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A shell's `&` leaves it ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def script_prints(text: str) -> str:
    with start_script(text) as script:
        stdout, stderr = script.communicate()
    assert script.returncode == 0, stderr
    return stdout


class Fleet:
    """A coordinator and two agents of one slot, whose Python has none of the test's paths."""

    def __init__(self, folder: Path) -> None:
        # Bound and never listening, it keeps the port for a server that sets SO_REUSEADDR too.
        self._port = socket.socket()
        self._port.bind(("127.0.0.1", 0))
        self._port.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.cache = folder / "cache"
        self._environment = {**os.environ, "PYTHONPATH": "", "XDG_CACHE_HOME": str(self.cache)}
        self._processes: list[subprocess.Popen[bytes]] = []

    def start(self) -> None:
        cluster("init", "--address", "{}:{}".format(*self._port.getsockname()))
        self._start_coordinator()
        for name in ("one", "two"):
            self._start("agent", "--name", name, "--slots", "1")
        eventually(lambda: sum(node["connected"] for node in listed("nodes")) == 2)

    def restart_coordinator(self) -> None:
        self._coordinator.kill()
        self._coordinator.wait()
        self._start_coordinator()

    def stop(self) -> None:
        for process in reversed(self._processes):
            process.terminate()
            process.wait()
        self._port.close()

    def _start_coordinator(self) -> None:
        def is_listening() -> bool:
            with socket.socket() as probe:
                return probe.connect_ex(self._port.getsockname()) == 0

        self._coordinator = self._start("coordinator")
        eventually(is_listening)

    def _start(self, *words: str) -> subprocess.Popen[bytes]:
        self._processes.append(
            subprocess.Popen(["cluster", *words], env=self._environment, cwd="/")
        )
        return self._processes[-1]
