"""Calls on the local cluster: what goes, what comes back, and how they fail."""

import ctypes
import itertools
import os
import pickle
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import wait
from pathlib import Path

import pytest
from harness import cluster, eventually, listed, script_prints

from cluster_batch import ClusterError, Executor, RemoteError, TaskError


def test_many_calls_run_in_as_many_processes_as_slots(pool: Executor) -> None:
    offset = 7
    results = list(pool.map(lambda number: (number + offset, os.getpid()), range(3000)))
    assert [number for number, _ in results] == list(range(7, 3007))
    assert len({pid for _, pid in results} - {os.getpid()}) in (1, 2)
    assert listed("status", "last")[0]["tasks"]["succeeded"] == 3000


@pytest.mark.parametrize("size", [0, 5000, 16_380, 17_000, 70_000, 20_000_000])
def test_bytes_of_any_size_go_and_come_back(pool: Executor, size: int) -> None:
    data = os.urandom(size)
    assert pool.submit(lambda **named: named["given"][::-1], given=data).result() == data[::-1]


def test_very_many_arguments_go_and_may_share_objects(pool: Executor) -> None:
    large = list(range(100_000))
    call = pool.submit(lambda a, b, *rest: (a is b[0], sum(rest)), large, [large], *range(50_000))
    assert call.result() == (True, sum(range(50_000)))


def test_prints_are_passed_on_and_spoil_no_result(capfd: pytest.CaptureFixture[str]) -> None:
    def noisy(number: int) -> int:
        print("+out", number)
        os.system("cat; echo child >&2")
        return number

    with Executor(1) as pool:
        assert list(pool.map(noisy, [1, 2])) == [1, 2]
    assert capfd.readouterr() == ("+out 1\n+out 2\n", "child\nchild\n")


class Awkward(Exception):
    def __init__(self, code: int, place: str) -> None:
        super().__init__(f"{code} at {place}")
        self.code = code


def throw(make: Callable[[], BaseException]) -> None:
    raise make()


def test_an_exception_comes_back_as_itself_with_its_traceback(pool: Executor) -> None:
    error = pool.submit(throw, lambda: Awkward(3, "home")).exception()
    assert isinstance(error, Awkward)
    assert (str(error), error.code) == ("3 at home", 3)
    assert "raise make()" in "".join(traceback.format_exception(error))
    missing = pool.submit(open, "absent").exception()
    assert isinstance(missing, FileNotFoundError)
    assert missing.filename == "absent"
    assert isinstance(pool.submit(throw, SystemExit).exception(), SystemExit)


def test_what_cannot_be_pickled_fails_its_own_call(pool: Executor) -> None:
    with pytest.raises((TypeError, pickle.PicklingError)):
        pool.submit(id, threading.Lock()).result()
    with pytest.raises(TypeError, match="pickle"):
        pool.submit(lambda: threading.Lock()).result()
    with pytest.raises(RemoteError, match=r"KeyError: .*lock"):
        pool.submit(throw, lambda: KeyError(threading.Lock())).result()
    assert pool.submit(abs, -1).result() == 1


def hog() -> None:
    held = b"x" * (400 << 20)
    time.sleep(len(held))


@pytest.mark.parametrize(
    ("mishap", "options", "cause"),
    [
        (lambda: ctypes.string_at(0), {}, "signalled"),
        (lambda: os._exit(1), {}, "exited"),
        (lambda: time.sleep(99), {"timeout": 1}, "timed_out"),
        (hog, {"mem": "200M"}, "out_of_memory"),
    ],
)
def test_a_mishap_fails_that_call_alone(
    pool: Executor, mishap: Callable[[], object], options: dict[str, object], cause: str
) -> None:
    view = pool.options(**options)
    before, failing, after = view.map(abs, range(20)), view.submit(mishap), view.map(abs, range(20))
    error = failing.exception()
    assert isinstance(error, TaskError)
    assert error.cause == cause
    assert list(before) == list(after) == list(range(20))


def test_retries_apply_to_exceptions(pool: Executor) -> None:
    def second_time() -> str:
        if not Path("tried").exists():
            Path("tried").touch()
            raise OSError
        return "done"

    assert pool.options(retries=1).submit(second_time).result() == "done"


def await_gate(number: int) -> None:
    Path(f"started-{number}").touch()
    while not Path("gate").exists():
        time.sleep(0.01)


def test_a_cancelled_call_never_starts_and_a_running_one_is_not_cancelled(pool: Executor) -> None:
    futures = [pool.submit(await_gate, number) for number in range(30)]
    eventually(Path("started-0").exists)
    cancelled = [future.cancel() for future in futures]
    Path("gate").touch()
    assert not wait(futures).not_done
    assert not cancelled[0]
    assert cancelled[-1]
    assert cancelled == [not Path(f"started-{number}").exists() for number in range(30)]


def test_a_job_that_is_cancelled_from_outside_fails_every_future(pool: Executor) -> None:
    futures = [pool.submit(await_gate, number) for number in range(30)]
    eventually(Path("started-0").exists)
    cluster("cancel", "last")
    assert all(future.exception() for future in futures)
    with pytest.raises(ClusterError, match="cancelled"):
        futures[-1].result()
    with pytest.raises(ClusterError):
        pool.submit(abs, 1)


def test_buffersize_bounds_how_far_map_reads(pool: Executor) -> None:
    endless = itertools.count()
    assert list(itertools.islice(pool.map(abs, endless, buffersize=5), 50)) == list(range(50))
    assert next(endless) == 55


def test_calls_may_wait_for_calls_of_their_own(pool: Executor) -> None:
    def outer(number: int) -> int:
        with Executor() as inner:
            return inner.submit(abs, -number).result()

    assert list(pool.map(outer, range(3))) == [0, 1, 2]


def test_a_scripts_cached_function_runs_once_in_each_process() -> None:
    printed = script_prints("""
        import functools, time
        from cluster_batch import Executor

        @functools.cache
        def model():
            return time.time_ns()

        def score(*given, scale=1):
            return model(), [scale * each for each in given]

        with Executor(1) as pool:
            results = [*pool.map(score, range(50)), *pool.map(score, range(50), chunksize=7)]
            for chunksize in 1, 2:
                partly = functools.partial(score, 5, scale=2)
                results += pool.map(partly, [1, 2, 3], chunksize=chunksize)
        print(len({loaded for loaded, _ in results}), *(given for _, given in results[-4:]))
    """)
    assert printed == "1 [10, 6] [10, 2] [10, 4] [10, 6]\n"


def test_a_function_sees_its_own_version_of_a_scripts_class() -> None:
    printed = script_prints("""
        from cluster_batch import Executor

        class Settings:
            level = 0

        def level():
            return Settings.level

        with Executor(1) as pool:
            for Settings.level in 1, 2, 1, 2:
                print(pool.submit(level).result())
    """)
    assert printed.split() == ["1", "2", "1", "2"]
