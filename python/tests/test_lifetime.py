"""An executor through forks, exits, reloads, odd callbacks and very many jobs."""

import importlib
import sys
import threading
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import pytest
from harness import eventually, listed, script_prints

from cluster_batch import Executor


def test_a_forked_child_does_not_hold_up_shutdown() -> None:
    printed = script_prints("""
        import multiprocessing
        from cluster_batch import Executor

        with Executor() as pool:
            pool.submit(abs, 1).result()
            children = multiprocessing.get_context("fork").Pool(1)
        print(children.apply(abs, [-2]))
    """)
    assert printed == "2\n"


def test_a_forked_child_is_refused_and_its_exit_harms_nothing() -> None:
    printed = script_prints("""
        import os, sys, time
        from cluster_batch import Executor

        def await_gate():
            while not os.path.exists("gate"):
                time.sleep(0.01)

        with Executor() as pool, pool.options(retries=1) as view:
            slow = view.submit(await_gate)
            if not os.fork():
                for use in lambda: pool.submit(abs, 1), lambda: pool.shell("echo", [1]):
                    try:
                        use()
                    except RuntimeError as error:
                        print("fork" in str(error))
                sys.exit()
            print(os.wait()[1])
            open("gate", "w").close()
            print(slow.exception(), list(pool.map(abs, [-1, -2])))
    """)
    assert printed == "True\nTrue\n0\nNone [1, 2]\n"


@pytest.mark.parametrize("start", ["work()", "multiprocessing.Process(target=work).start()"])
def test_a_process_waits_for_its_calls_before_it_exits(start: str) -> None:
    script_prints(f"""
        import multiprocessing, os
        from cluster_batch import Executor

        def work():
            Executor().map(os.mkdir, [f"{{number}}.done" for number in range(50)])

        if __name__ == "__main__":
            {start}
    """)
    assert len(list(Path().glob("*.done"))) == 50


@pytest.mark.parametrize("options", [{}, {"python": sys.executable}])
def test_a_module_that_is_reloaded_is_reloaded_for_calls(
    monkeypatch: pytest.MonkeyPatch, options: dict[str, Any]
) -> None:
    monkeypatch.syspath_prepend(Path.cwd())
    Path("edited.py").write_text("def answer(): return 1")
    module = importlib.import_module("edited")
    with Executor(1, **options) as pool:
        assert pool.submit(module.answer).result() == 1
        Path("edited.py").write_text("def answer(): return 22")
        importlib.reload(module)
        assert pool.submit(module.answer).result() == 22
        Path("edited.py").write_text("def answer(): return 333")
        del sys.modules["edited"]
        assert pool.submit(importlib.import_module("edited").answer).result() == 333
    del sys.modules["edited"]


class Gate:
    """Holds up the thread that pickles it."""

    def __init__(self) -> None:
        self.reached, self.opened = threading.Event(), threading.Event()

    def __reduce__(self) -> tuple[Any, ...]:
        self.reached.set()
        self.opened.wait()
        return int, ()


def test_a_call_never_sees_values_from_before_it_was_submitted(pool: Executor) -> None:
    value, gate = "old", Gate()

    def seen(_: object) -> str:
        return value

    pool.submit(seen, gate)
    gate.reached.wait()
    value = "new"
    later = pool.submit(seen, None)
    gate.opened.set()
    assert later.result() == "new"


@pytest.mark.parametrize("argument", [0, threading.Lock()], ids=["sent", "unpicklable"])
def test_a_callback_may_make_a_view_or_exit(pool: Executor, argument: object) -> None:
    later: list[Future[int]] = []
    gate = Gate()
    first = pool.submit(slice, gate, argument)
    first.add_done_callback(lambda _: later.append(pool.options(retries=2).submit(abs, -2)))
    first.add_done_callback(lambda _: sys.exit())
    gate.opened.set()
    eventually(lambda: later)
    assert later[0].result() == 2


def test_more_jobs_than_a_connection_has_streams_all_end(pool: Executor) -> None:
    blocking = pool.options(cpus=2).shell("touch {}; until [ -e gate ]; do sleep 0.1; done", ["in"])
    eventually(Path("in").exists)
    futures = [pool.shell(f"echo {number} {{}}", ["x"], text=True)[0] for number in range(520)]
    Path("gate").touch()
    assert blocking[0].result().returncode == 0
    assert [each.result().stdout for each in futures] == [f"{n} x\n" for n in range(520)]
    eventually(lambda: len(pool._shared.session._jobs) <= 32)


def test_a_views_job_ends_with_it(pool: Executor) -> None:
    with pool.options(name="first") as view:
        view.submit(abs, 1)
    eventually(lambda: listed("status", "first")[0]["state"] == "succeeded")
    assert pool.options(name="first").submit(abs, -2).result() == 2
