"""The executor, and its views with other options."""

import concurrent.futures
import copy
import itertools
import os
import subprocess
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator
from concurrent.futures import Future
from typing import Any, Literal, ParamSpec, TypeVar, overload

from . import _launch, _options
from ._calls import Call, Calls, Commands
from ._session import Kind, Session

_P = ParamSpec("_P")
_T = TypeVar("_T")

_FILE_OPTIONS = ("inputs", "outputs", "logs", "shared")


class _Shared:
    """It lives for as long as the executor or any of its views."""

    def __init__(self, local: bool) -> None:
        self.session = Session(local)
        self.setups: dict[bool, _launch.Setup] = {}
        self.setup_lock = threading.Lock()
        weakref.finalize(self, self.session.close_later).atexit = False


class Executor(concurrent.futures.Executor):
    """Runs calls on the cluster that the `cluster` command would use.

    `options` are those of `cluster submit`, such as `cpus=4`, `mem="2G"`, `timeout=60` or
    `env={"A": "1"}`, with `inputs`, `outputs`, `logs` and `shared` for files. Beside them:

    - `max_workers`: at most this many calls at once, even if that is more than the slots;
    - `packages`: requirements to install on each node, in an environment of their own;
    - `python`: the nodes' interpreter, which must have this one's minor version;
    - `local`: use this machine, even if it belongs to a fleet.
    """

    def __init__(
        self, max_workers: int | None = None, *, local: bool = False, **options: Any
    ) -> None:
        self._shared = _Shared(local)
        #: Only in a view: its futures that are not done.
        self._pending: set[Future[Any]] | None = None
        self._is_shut_down = False
        #: Only in a view: the keys of its jobs.
        self._keys: set[Hashable] = set()
        try:
            self._configure({**options, "max_workers": max_workers})
        except BaseException:
            self._shared.session.abort()
            raise

    def options(self, **options: Any) -> "Executor":
        """Gives a view whose work has these options instead. None takes one away."""
        view = copy.copy(self)
        view._pending, view._keys = set(), set()
        view._configure({**self._given, **options})
        return view

    def _configure(self, given: dict[str, Any]) -> None:
        session = self._shared.session
        self._given = _options.frozen(given)
        options: dict[str, Any] = dict(self._given)
        packages, python = options.pop("packages", None) or [], options.pop("python", None)
        packages = [packages] if isinstance(packages, str) else list(map(os.fspath, packages))
        if (workers := options.pop("max_workers", None)) is not None:
            if workers <= 0:
                raise ValueError("max_workers must be greater than 0")
            options = {"jobs": workers, "max_running": not session.is_local and workers, **options}
        self._words = _options.words(options)
        self._sends_modules = (
            bool(packages or python or options.get("image")) or not session.is_local
        )
        words = self._words + _launch.words(python and os.fspath(python), packages)
        in_scratch = any(options.get(name) for name in _FILE_OPTIONS)
        calls = Calls(in_scratch, _options.has_placeholders(options))
        self._shared_version = _options.shared_version(options)
        key = words, self._shared_version
        self._calls = Kind(words, key, calls, session.check(words, calls))

    @property
    def _max_workers(self) -> int:
        """How many calls can run at once. Dask reads it."""
        return max(self._shared.session.capacity(self._calls), 1)

    def submit(self, fn: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> Future[_T]:
        return self._call(Call(fn, args, kwargs))

    def _call(self, call: Call) -> Future[Any]:
        shared = self._shared
        with shared.setup_lock:
            if self._sends_modules not in shared.setups:
                shared.setups[self._sends_modules] = _launch.Setup(self._sends_modules)
            setup = shared.setups[self._sends_modules].current()
        return self._add(self._calls, setup, call)

    def _add(self, kind: Kind, setup: bytes, work: object) -> Future[Any]:
        if self._is_shut_down:
            raise RuntimeError("cannot schedule new futures after shutdown")
        future = self._shared.session.submit(kind, setup, work)
        if self._pending is not None:
            self._keys.add(kind.key)
            self._pending.add(future)
            future.add_done_callback(self._pending.discard)
        return future

    def map(
        self,
        fn: Callable[..., _T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[_T]:
        """Gives the results in order.

        With `buffersize`, only that many tasks are ahead of the result last given, so the input may
        be endless. `chunksize` makes each task that many calls, which fail together.
        """
        if chunksize < 1:
            raise ValueError("chunksize must be >= 1.")
        if buffersize is not None and not isinstance(buffersize, int):
            raise TypeError("buffersize must be an integer or None")
        if buffersize is not None and buffersize < 1:
            raise ValueError("buffersize must be None or > 0")
        if chunksize > 1 and _options.has_placeholders(self._given):
            raise ValueError("files with placeholders need a task for each call: drop chunksize")
        deadline = None if timeout is None else time.monotonic() + timeout
        rows = zip(*iterables, strict=False)
        if chunksize == 1:
            futures = (self.submit(fn, *row) for row in rows)
            return self._in_order(futures, self._begin(futures, buffersize), deadline)
        chunks = iter(lambda: list(itertools.islice(rows, chunksize)), [])
        lists = (self._call(Call(fn, (chunk,), {}, is_chunk=True)) for chunk in chunks)
        return _flatten(self._in_order(lists, self._begin(lists, buffersize), deadline))

    def _begin(self, futures: Iterator[Future[_T]], count: int | None) -> deque[Future[_T]]:
        ahead: deque[Future[_T]] = deque()
        try:
            ahead.extend(itertools.islice(futures, count))
        except KeyboardInterrupt:
            self._kill(ahead)
            raise
        return ahead

    def _in_order(
        self, later: Iterator[Future[_T]], ahead: deque[Future[_T]], deadline: float | None
    ) -> Generator[_T, None, None]:
        try:
            while ahead:
                ahead[0].result(None if deadline is None else deadline - time.monotonic())
                ahead.extend(itertools.islice(later, 1))
                yield ahead.popleft().result()
        except KeyboardInterrupt:
            self._kill(ahead)
            raise
        finally:
            for future in ahead:
                future.cancel()

    def _kill(self, futures: Iterable[Future[Any]]) -> None:
        self._shared.session.kill({future for future in futures if not future.cancel()})

    @overload
    def shell(
        self, template: str, items: Iterable[object], *, text: Literal[False] = False
    ) -> list[Future[subprocess.CompletedProcess[bytes]]]: ...

    @overload
    def shell(
        self, template: str, items: Iterable[object], *, text: Literal[True]
    ) -> list[Future[subprocess.CompletedProcess[str]]]: ...

    def shell(
        self, template: str, items: Iterable[object], *, text: bool = False
    ) -> list[Future[subprocess.CompletedProcess[Any]]]:
        """Runs a template for each item, as `cluster submit -c` does. A tuple fills `{1}`, `{2}`...

        A command that exits with a failure raises nothing: see its `returncode`.
        """
        if isinstance(items, str | bytes):
            raise TypeError("items must be a list of them, not one string")
        rows = [tuple(item) if isinstance(item, tuple | list) else (item,) for item in items]
        if not rows:
            return []
        if any(not row or len(row) != len(rows[0]) for row in rows):
            raise ValueError("all items must have the same number of values, and at least one")
        words, commands = (*self._words, f"--command={template}"), Commands(len(rows[0]), text)
        capacity = self._shared.session.check(words, commands)
        key = words, commands.columns, text, self._shared_version
        kind = Kind(words, key, commands, capacity)
        return [self._add(kind, b"", row) for row in rows]

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """In a view, it concerns only the work that was given to that view."""
        if self._pending is None:
            self._shared.session.close(cancel_futures)
            if cancel_futures:
                self._shared.session.give_up()
            if wait:
                self._shared.session.wait()
            return
        self._is_shut_down = True
        left = [each for each in list(self._pending) if not (cancel_futures and each.cancel())]
        self._shared.session.close_jobs(self._keys)
        if cancel_futures:
            self._shared.session.give_up(set(left))
        if wait and not self._shared.session.is_inherited:
            concurrent.futures.wait(left)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> Literal[False]:
        if kind and issubclass(kind, KeyboardInterrupt):
            if self._pending is None:
                self._shared.session.abort()
            else:
                self._kill(list(self._pending))
        self.shutdown()
        return False


def _flatten(chunks: Generator[list[_T], None, None]) -> Iterator[_T]:
    try:
        for chunk in chunks:
            chunk.reverse()
            while chunk:
                yield chunk.pop()
    finally:
        chunks.close()
