"""The `cluster bridge` process, and its messages, which bridge/messages.rs describes."""

import contextlib
import fcntl
import importlib.metadata
import os
import shutil
import struct
import subprocess
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from . import _resident
from ._errors import ClusterError

OPEN, ITEM, KILL, CLOSE = b"O", b"I", b"K", b"C"
CONNECTED, CAPACITY, LACKS_NODE, RESULT, ENDED = b"H", b"N", b"L", b"R", b"E"

_NUMBER = struct.Struct("<Q")
_HEADER = struct.Struct("<QcI")
_PIPE_BYTES = 1 << 20

number = _NUMBER.pack


class Reply(NamedTuple):
    kind: bytes
    job: int
    fields: list[bytes]


def message(kind: bytes, job: int, fields: Sequence[bytes] = ()) -> list[bytes]:
    """Gives it in pieces, so that a large field is not copied."""
    pieces = [b""]
    length = _HEADER.size - _NUMBER.size
    for field in fields:
        pieces += (number(len(field)), field)
        length += _NUMBER.size + len(field)
    pieces[0] = _HEADER.pack(length, kind, job)
    return pieces


def problem(reply: Reply) -> str | None:
    """Why a job ended, unless it was in good order."""
    return "; ".join(field.decode() for field in reply.fields if field) or None


class Bridge:
    def __init__(self, local: bool) -> None:
        task = _resident.current_task
        self._process = subprocess.Popen(
            [_find_program(), *["--local"] * local, "bridge"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=_PIPE_BYTES,
            # By this, a call that waits for calls of its own lends them its slot.
            env={**os.environ, "CLUSTER_TASK": str(task)} if task else None,
            # What Ctrl-C means is for Python to say.
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout
        self._orders, self._replies = self._process.stdin, self._process.stdout
        for pipe in (self._orders, self._replies):
            # Refused once the user has many large pipes, and then the small one does.
            with contextlib.suppress(OSError):
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        try:
            first = self.receive()
            if first is None or first.kind != CONNECTED:
                raise ClusterError((first and problem(first)) or "`cluster bridge` did not start")
        except BaseException:
            self.interrupt()
            self.end_orders()
            self.wait()
            raise
        self.is_local = first.fields == [b"\1"]

    def send(self, pieces: Iterable[bytes]) -> None:
        # If it has gone, the end of its replies will show that.
        with contextlib.suppress(BrokenPipeError):
            self._orders.writelines(pieces)
            self._orders.flush()

    def receive(self) -> Reply | None:
        """Gives None once the process has ended."""
        read = self._replies.read
        header = read(_HEADER.size)
        if len(header) < _HEADER.size:
            return None
        left, kind, job = _HEADER.unpack(header)
        left -= _HEADER.size - _NUMBER.size
        fields = []
        while left:
            prefix = read(_NUMBER.size)
            length = int.from_bytes(prefix, "little")
            fields.append(read(length))
            if len(prefix) + len(fields[-1]) < _NUMBER.size + length:
                return None
            left -= _NUMBER.size + length
        return Reply(kind, job, fields)

    def interrupt(self) -> None:
        """Has it cancel every job, and exit."""
        self._process.terminate()

    def disown(self) -> None:
        """After a fork, the pipes would keep the bridge alive, and repeat what is buffered."""
        with open(os.devnull, "rb+", buffering=0) as nothing:
            for pipe in (self._orders, self._replies):
                if not pipe.closed:
                    os.dup2(nothing.fileno(), pipe.fileno(), inheritable=False)
        self._process.returncode = 0

    def end_orders(self) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._orders.close()

    def wait(self) -> int:
        self._replies.close()
        return self._process.wait()


def _find_program() -> str:
    """The one that was installed with this package, whose folder need not be on PATH."""
    installed = importlib.metadata.distributions(name="cluster-batch")
    files = (file for each in installed for file in each.files or () if file.name == "cluster")
    program = next((str(file.locate()) for file in files), None) or shutil.which("cluster")
    if program is None:
        raise ClusterError("the `cluster` command is neither in this environment nor on PATH")
    return program
