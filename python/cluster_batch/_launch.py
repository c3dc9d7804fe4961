"""Says how a node starts a resident Python, and what that must know before its first call."""

import importlib.util
import inspect
import json
import os
import shlex
import sys
import zlib
from collections.abc import Sequence

from . import _bootstrap
from ._modules import OwnModules, Reloads

#: A job's whole specification may have 3 MiB.
_SETUP_BYTES = 2 << 20
_VERSION = "{}.{}".format(*sys.version_info)


def words(python: str | None, packages: Sequence[str]) -> tuple[str, ...]:
    """The options that make a job's command that Python."""
    choices = [python] if python else [sys.executable, f"python{_VERSION}", "python3"]
    finding = " || ".join(f"command -v {shlex.quote(choice)}" for choice in choices)
    missing = shlex.quote(f"this node has no {python or 'python3'}")
    arguments = shlex.join([_VERSION, _own_uv() if packages else "", *packages])
    # Its items and answers move out of the way of anything that reads or prints.
    command = (
        f"python=$({finding}) || ! echo {missing} >&2 && "
        f'exec "$python" -c "${_bootstrap.VARIABLE}" {arguments} 3<&0 4>&1 </dev/null >&2'
    )
    return f"--command={command}", f"--env={_bootstrap.VARIABLE}={inspect.getsource(_bootstrap)}"


def _own_uv() -> str:
    if importlib.util.find_spec("uv") is None:
        return ""
    import uv

    return uv.find_uv_bin()


class Setup:
    """Where residents find modules: on this machine's paths, or in what is sent to them."""

    def __init__(self, sends_modules: bool) -> None:
        self._modules = OwnModules() if sends_modules else None
        self._reloads = Reloads()
        self._path: list[str] | None = None
        self._encoded = b""

    def current(self) -> bytes:
        """The same object for as long as nothing has changed."""
        if self._reloads.have_happened():
            self._modules, self._path = self._modules and OwnModules(), None
        if self._modules is None:
            if sys.path != self._path:
                self._path = list(sys.path)
                self._encoded = _encode([os.path.abspath(each) for each in self._path], {})
        elif self._modules.refresh():
            self._encoded = _encode(None, self._modules.sources)
        if len(self._encoded) > _SETUP_BYTES:
            assert self._modules
            tops = sorted({name.partition(".")[0] for name in self._modules.sources})
            raise ValueError(
                f"your own modules ({', '.join(tops)}) come to more than "
                f"{_SETUP_BYTES >> 20} MiB compressed: install the largest, here and on the nodes"
            )
        return self._encoded


def _encode(path: list[str] | None, sources: object) -> bytes:
    return zlib.compress(json.dumps([path, sources]).encode())
