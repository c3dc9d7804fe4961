"""Turns calls and commands into items, and ended tasks into results."""

import contextlib
import functools
import io
import json
import os
import pickle
import subprocess
import sys
import types
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from typing import Any, NamedTuple, TextIO

import cloudpickle

from ._errors import RemoteError, RemoteTraceback, TaskError

#: Anything larger is a blob, as in limits.rs.
_INLINE_BYTES = 16 << 10
_ITEM_BYTES = 1 << 20
_QUOTED_STDERR_BYTES = 4000
_CACHED_FUNCTION = type(functools.cache(len))


class Item(NamedTuple):
    values: Sequence[bytes]
    data: bytes = b""
    attachments: Sequence[bytes] = ()


class Call(NamedTuple):
    function: Callable[..., object]
    args: tuple[object, ...]
    kwargs: dict[str, object]
    #: Its last argument is a list that has further arguments for each of many calls.
    is_chunk: bool = False


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, obj: Any) -> Any:
        # It would go by name, which only the script knows.
        if type(obj) is _CACHED_FUNCTION and obj.__module__ == "__main__":
            return (
                lambda function, settings: functools.lru_cache(**settings)(function),
                (obj.__wrapped__, obj.cache_parameters()),
            )
        return super().reducer_override(obj)


class Calls:
    """The items and results of a job of calls."""

    columns = 0

    def __init__(self, in_scratch: bool, has_values: bool) -> None:
        self._in_scratch, self._has_values = in_scratch, has_values
        #: Which arguments were large last time.
        self._large: set[object] = set()

    def item(self, call: Call, functions: dict[object, bytes]) -> Item:
        """`functions` has those that were pickled for this batch.

        Arguments are pickled in turn with one memo, so they may share objects, and yet a large one
        is an attachment of its own. It goes first, so that its bytes do not depend on the others.
        """
        function, args, kwargs, is_chunk = call
        # Only a plain function stays in the resident, with what it has cached.
        if type(function) is functools.partial and not self._has_values:
            args, kwargs = (*function.args, *args), {**function.keywords, **kwargs}
            function = function.func
        attachments: list[bytes] = []

        def place(part: bytes) -> bytes | int:
            if len(part) <= _INLINE_BYTES:
                return part
            attachments.append(part)
            return len(attachments) - 1

        given: dict[object, object] = dict(enumerate(args))
        given.update(kwargs)
        pickled_function = None
        if isinstance(function, types.FunctionType):
            if function not in functions:
                functions[function] = _dump_each([function])[0]
            pickled_function = place(functions[function])
        else:
            given = {None: function, **given}
        keys = sorted(given, key=lambda key: key not in self._large) if self._large else list(given)
        parts = [place(part) for part in _dump_each([given[key] for key in keys])]
        if attachments or self._large:
            self._large = {key for key, it in zip(keys, parts, strict=True) if isinstance(it, int)}
        data = pickle.dumps((pickled_function, keys, parts, len(args), is_chunk, self._in_scratch))
        if len(data) > 4 * _INLINE_BYTES:
            data = pickle.dumps(place(data))
        if not self._has_values:
            return Item((), data, attachments)
        paths = [each if isinstance(each, str | int | os.PathLike) else "" for each in args]
        return Item(values(paths), data, attachments)

    def result(self, ending: bytes, stdout: bytes, stderr: bytes) -> object:
        """Raises what the future should."""
        how = json.loads(ending) if ending else None
        if how and not (stdout and how["cause"] == "exited" and how["exit_code"] == 1):
            raise _failure(how, stderr)
        end = len(stdout) - 8 - int.from_bytes(stdout[-8:], "little")
        _print(stdout[end:-8], sys.stdout)
        _print(stderr, sys.stderr)
        answer = pickle.loads(stdout)
        if how:
            raise _exception(how["node"], *answer)
        return answer


class Commands:
    """The items and results of a job of shell commands."""

    def __init__(self, columns: int, text: bool) -> None:
        self.columns, self._text = columns, text

    def item(self, row: Sequence[object], _: object) -> Item:
        return Item(values(row))

    def result(self, ending: bytes, stdout: bytes, stderr: bytes) -> object:
        how = json.loads(ending)
        if how["cause"] not in ("succeeded", "exited", "signalled"):
            raise _failure(how, stderr)
        code = -how["signal"] if how["cause"] == "signalled" else how["exit_code"]
        if self._text:
            return subprocess.CompletedProcess(how["command"], code, *map(_text, (stdout, stderr)))
        return subprocess.CompletedProcess(how["command"], code, stdout, stderr)


def values(row: Sequence[object]) -> list[bytes]:
    encoded = [os.fsencode(it if isinstance(it, bytes | os.PathLike) else str(it)) for it in row]
    if sum(map(len, encoded)) > _ITEM_BYTES:
        raise ValueError("an item's values may come to 1 MiB at most")
    return encoded


def _dump_each(objects: list[object]) -> list[bytes]:
    buffer, parts = io.BytesIO(), []
    dump = _Pickler(buffer).dump
    for each in objects:
        dump(each)
        parts.append(buffer.getvalue())
        buffer.seek(0)
        buffer.truncate()
    return parts


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


def _print(data: bytes, stream: TextIO | None) -> None:
    if data and stream:
        # A closed stream is no reason to lose a result.
        with contextlib.suppress(OSError, ValueError):
            stream.write(_text(data))
            stream.flush()


def _failure(how: dict[str, Any], stderr: bytes) -> BaseException:
    if how["cause"] == "cancelled":
        return CancelledError()
    place = f" on {how['node']}" if how["node"] else ""
    message = f"a task of job {how['job']} failed{place}: {how['description']}"
    said = _text(stderr[-_QUOTED_STDERR_BYTES:]).strip()
    return TaskError(f"{message}\n{said}".strip(), how["cause"], how["node"], stderr)


def _exception(
    node: str, text: str, summary: str, whole: bytes | None, in_parts: bytes | None
) -> BaseException:
    error: BaseException = RemoteError(summary)
    # Its class may exist only on the node.
    with contextlib.suppress(Exception):
        if whole:
            error = pickle.loads(whole)
        elif in_parts:
            kind, args, attributes = pickle.loads(in_parts)
            error = kind.__new__(kind, *args)
            error.args = args
            vars(error).update(attributes)
    error.__cause__ = RemoteTraceback(f"on {node}\n{text.rstrip()}")
    return error
