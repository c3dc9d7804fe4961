"""The loop on a node that takes calls and answers them, in the frames of `RESIDENT_FRAMES`.

`_calls.py` makes the requests and reads the answers.
"""

import contextlib
import fcntl
import io
import os
import pickle
import struct
import sys
import tempfile
import traceback
from collections.abc import Callable
from typing import Any, BinaryIO

import cloudpickle

_REQUEST = struct.Struct("<QII")
_ANSWER = struct.Struct("<cQ")
_KEPT_FUNCTIONS = 64

#: The number of the task in hand, or 0 outside a resident.
current_task = 0

_functions: dict[bytes, Callable[..., object]] = {}


def serve(requests: BinaryIO, answers: BinaryIO) -> None:
    global current_task
    for pipe in (requests, answers):
        os.set_inheritable(pipe.fileno(), False)
    with tempfile.TemporaryFile() as printed:
        fcntl.fcntl(printed, fcntl.F_SETFL, os.O_APPEND)
        os.dup2(printed.fileno(), 1)
        prints, process = os.dup(1), os.getpid()
    answers.write(_ANSWER.pack(b"=", 0))
    answers.flush()
    read = requests.read
    while header := read(_REQUEST.size):
        current_task, _, count = _REQUEST.unpack(header)
        fields = [read(int.from_bytes(read(4), "little")) for _ in range(count + 2)]
        try:
            kind, body = b"+", cloudpickle.dumps(_call(*fields))
        except BaseException as error:
            kind, body = b"-", _describe(error)
        if os.getpid() != process:
            # The function forked, and its child has come back here.
            os._exit(0)
        text = _take_prints(prints)
        length = len(body) + len(text) + 8
        answers.writelines((_ANSWER.pack(kind, length), body, text, struct.pack("<Q", len(text))))
        answers.flush()
        del body, text


def _call(data: bytes, scratch: bytes, *values: bytes) -> object:
    def content(part: bytes | int) -> bytes:
        if isinstance(part, bytes):
            return part
        with open(os.path.join(scratch, b".attachment-%d" % part), "rb") as file:
            return file.read()

    request = pickle.loads(data)
    if isinstance(request, int):
        request = pickle.loads(content(request))
    pickled_function, keys, parts, count, is_chunk, in_scratch = request
    if in_scratch:
        os.chdir(scratch)
    load = pickle.Unpickler(io.BytesIO(b"".join(map(content, parts)))).load
    given = {key: load() for key in keys}
    del load
    function = given.pop(None, None)
    if pickled_function is not None:
        function = _function(content(pickled_function), isinstance(pickled_function, bytes))
    arguments = [given.pop(index) for index in range(count)]
    for index, value in enumerate(values):
        arguments[index] = _as_placed(arguments[index], os.fsdecode(value))
    if is_chunk:
        chunk = arguments.pop()
        return [function(*arguments, *row, **given) for row in chunk]
    return function(*arguments, **given)


def _function(pickled: bytes, is_small: bool) -> Any:
    """One with no closure is kept, and with it what it has put in its globals."""
    function = _functions.get(pickled) if is_small else None
    if function is None:
        function = pickle.loads(pickled)
        if is_small and not getattr(function, "__closure__", None):
            if len(_functions) >= _KEPT_FUNCTIONS:
                del _functions[next(iter(_functions))]
            _functions[pickled] = function
    elif b"_class_setstate" in pickled:
        # A script's class exists once here, and another call may have brought other attributes.
        pickle.loads(pickled)
    return function


def _as_placed(argument: object, path: str) -> object:
    """A path outside the submitter's folder has another in scratch."""
    if isinstance(argument, str | os.PathLike) and os.fspath(argument) != path:
        return type(argument)(path)  # type: ignore[call-arg]
    return argument


def _describe(error: BaseException) -> bytes:
    """Its text, and two ways to make it again: not every exception survives pickling."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames))
    summary = "".join(traceback.format_exception_only(error)).strip()
    whole = in_parts = None
    with contextlib.suppress(Exception):
        pickled = cloudpickle.dumps(error)
        whole = pickled if str(pickle.loads(pickled)) == str(error) else None
    with contextlib.suppress(Exception):
        in_parts = None if whole else cloudpickle.dumps((type(error), error.args, vars(error)))
    return pickle.dumps((text, summary, whole, in_parts))


def _take_prints(descriptor: int) -> bytes:
    # The function may have closed or replaced them.
    with contextlib.suppress(Exception):
        sys.stdout.flush()
        sys.stderr.flush()
    if not os.lseek(descriptor, 0, os.SEEK_END):
        return b""
    with open(descriptor, "rb+", closefd=False) as file:
        file.seek(0)
        text = file.read()
        file.truncate(0)
    return text
