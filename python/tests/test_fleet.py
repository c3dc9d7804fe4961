"""Calls on nodes that have none of the user's files."""

import importlib
import os
import sys
import time
import zipfile
from pathlib import Path

import pytest
from harness import Fleet, eventually, listed, script_prints

from cluster_batch import ClusterError, Executor, TaskError

pytestmark = pytest.mark.usefixtures("fleet")


def test_a_scripts_functions_classes_and_modules_travel() -> None:
    Path("tools/deep").mkdir(parents=True)
    Path("tools/__init__.py").write_text("from .deep.sums import double")
    Path("tools/deep/sums.py").write_text("def double(n):\n    return 2 // (1 / n)\n")
    Path("lazy.py").write_bytes("# é\r\nONE = 1\r\n".encode("utf-8-sig"))
    printed = script_prints("""
        import dataclasses, os, shutil, sys, traceback
        import tools
        from cluster_batch import Executor

        @dataclasses.dataclass
        class Point:
            x: float

        def move(point):
            import cloudpickle, lazy
            assert type(cloudpickle.__loader__).__name__ == "SentModules"
            return Point(tools.double(point.x) + lazy.ONE)

        with Executor(python=os.path.realpath(sys.executable)) as pool:
            pool.submit(abs, 0).result()
            shutil.rmtree("tools"), os.remove("lazy.py")
            print(list(pool.map(move, [Point(1), Point(2)])) == [Point(3), Point(5)])
            print(*traceback.format_exception(pool.submit(tools.double, 0).exception()))
    """)
    assert printed.startswith("True\n")
    assert "return 2 // (1 / n)" in printed


def test_a_notebooks_function_and_a_module_that_it_imports_later_travel(
    monkeypatch: pytest.MonkeyPatch,
) -> None:
    notebook: dict[str, object] = {"__name__": "__main__"}
    exec("scale = 3\ndef triple(n): return scale * n", notebook)
    with Executor() as pool:
        assert pool.submit(notebook["triple"], 2).result() == 6  # type: ignore[arg-type]
        Path("written_later.py").write_text("def answer(): return 42")
        monkeypatch.syspath_prepend(Path.cwd())
        assert pool.submit(importlib.import_module("written_later").answer).result() == 42


def test_a_shared_argument_reaches_each_node_once_and_large_results_come_back() -> None:
    table = os.urandom(2_000_000)
    with Executor() as pool:
        assert list(pool.map(lambda at, whole: whole[at], range(40), [table] * 40)) == [*table[:40]]
        assert listed("status", "last")[0]["bytes_in"] < 2.1 * len(table)
        assert pool.submit(lambda: table * 3).result() == table * 3


def test_calls_ride_through_a_restart_of_the_coordinator(fleet: Fleet) -> None:
    log, gate = Path("log").absolute(), Path("gate").absolute()

    def note(number: int) -> int:
        with log.open("a") as file:
            print(number, file=file)
        while number >= 100 and not gate.exists():
            time.sleep(0.01)
        return number

    with Executor() as pool:
        results = pool.map(note, range(1000))
        eventually(lambda: log.exists() and "100" in log.read_text().split())
        fleet.restart_coordinator()
        gate.touch()
        assert list(results) == list(range(1000))
    assert sorted(map(int, log.read_text().split())) == list(range(1000))


def test_an_unreachable_coordinator_is_an_error(fleet: Fleet) -> None:
    fleet.stop()
    with pytest.raises(ClusterError, match=r"127\.0\.0\.1"):
        Executor()


OFFLINE = {"UV_OFFLINE": "1", "UV_NO_CONFIG": "1"}


def test_packages_are_installed_once(fleet: Fleet) -> None:
    wheel = Path("tiny-1-py3-none-any.whl").absolute()
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("tiny.py", "NAME = 'tiny'")
        archive.writestr(
            "tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1"
        )
        archive.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        archive.writestr("tiny-1.dist-info/RECORD", "")
    for _ in range(2):
        with Executor(packages=[wheel], env=OFFLINE) as pool:
            assert set(pool.map(lambda _: __import__("tiny").NAME, range(9))) == {"tiny"}
        wheel.unlink(missing_ok=True)


def test_a_failed_install_fails_the_calls_with_its_cause() -> None:
    with Executor(packages=["/absent/tiny-1-py3-none-any.whl"], env=OFFLINE) as pool:
        for future in [pool.submit(abs, number) for number in range(4)]:
            with pytest.raises(TaskError, match=r"(?s)cannot install.*error.*/absent"):
                future.result()


def test_another_python_fails_the_calls_with_its_cause() -> None:
    other = Path("other-python").absolute()
    pretend = "import sys; sys.version_info = 3, 7; exec(sys.argv.pop(1))"
    other.write_text(f'#!/bin/sh\nshift; exec {sys.executable} -c "{pretend}" "$@"')
    other.chmod(0o755)
    with Executor(python=other) as pool:
        with pytest.raises(TaskError, match=r"need the same version, and .* is 3\.7"):
            pool.submit(abs, 1).result()
        with pytest.raises(TaskError, match="this node has no absent-python"):
            pool.options(python="absent-python").submit(abs, 1).result()
