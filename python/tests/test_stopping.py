"""A script that is interrupted or killed leaves nothing running."""

import os
import signal
from pathlib import Path

import pytest
from harness import eventually, is_alive, listed, start_script

PRELUDE = """
import os, pathlib, time
from cluster_batch import Executor

def hang(_):
    pathlib.Path(f"{os.getpid()}.pid").touch()
    time.sleep(999)
"""


def await_residents() -> list[int]:
    eventually(lambda: len(list(Path().glob("*.pid"))) == 2)
    return [int(path.stem) for path in Path().glob("*.pid")]


@pytest.mark.parametrize(
    "rest",
    [
        "with Executor() as pool: list(pool.map(hang, range(99)))",
        "with Executor() as pool: pool.map(hang, range(99))",
        "pool = Executor(); [pool.submit(hang, n) for n in range(99)][0].result()",
    ],
)
def test_ctrl_c_cancels(rest: str) -> None:
    with start_script(PRELUDE + rest) as script:
        residents = await_residents()
        script.send_signal(signal.SIGINT)
        assert script.communicate()[1].endswith("KeyboardInterrupt\n")
    assert not any(map(is_alive, residents))
    assert listed("status", "last")[0]["state"] == "cancelled"


def test_an_interrupted_map_frees_the_executor_for_more() -> None:
    rest = """
pool = Executor()
try:
    list(pool.map(hang, range(99)))
except KeyboardInterrupt:
    print(pool.submit(abs, -5).result())
"""
    with start_script(PRELUDE + rest) as script:
        await_residents()
        script.send_signal(signal.SIGINT)
        assert script.communicate() == ("5\n", "")


def test_an_interrupted_map_is_killed_after_shutdown_too() -> None:
    rest = """
pool = Executor()
results = pool.map(hang, range(2))
pool.shutdown(wait=False)
try:
    list(results)
except KeyboardInterrupt:
    pool.shutdown()
"""
    with start_script(PRELUDE + rest) as script:
        await_residents()
        script.send_signal(signal.SIGINT)
        assert script.communicate() == ("", "")


def test_calls_die_with_a_script_that_is_killed() -> None:
    with start_script(PRELUDE + "list(Executor().map(hang, range(99)))") as script:
        residents = await_residents()
        script.kill()
    eventually(lambda: not any(map(is_alive, residents)))


def test_a_map_that_is_interrupted_while_it_reads_its_input_is_killed_too() -> None:
    rest = """
def slowly():
    yield from range(99)
    pathlib.Path("read").touch()
    time.sleep(999)

with Executor() as pool:
    try:
        pool.map(hang, slowly())
    except KeyboardInterrupt:
        pass
"""
    with start_script(PRELUDE + rest) as script:
        await_residents()
        eventually(Path("read").exists)
        script.send_signal(signal.SIGINT)
        assert script.communicate() == ("", "")


@pytest.mark.parametrize("make", ["Executor(require='ssd')", "Executor().options(require='ssd')"])
def test_shutdown_cancels_calls_that_no_node_can_run(make: str) -> None:
    rest = f"""
from concurrent.futures import CancelledError
pool = {make}
futures = [pool.submit(abs, n) for n in range(9)]
pool.shutdown(cancel_futures=True)
print(all(f.cancelled() or type(f.exception()) is CancelledError for f in futures))
"""
    with start_script(PRELUDE + rest) as script:
        stdout, stderr = script.communicate()
    assert stdout == "True\n"
    assert "none is labelled ssd\n" in stderr


def test_quick_calls_do_not_get_slow_ones_sent_ahead() -> None:
    rest = """
with Executor() as pool:
    list(pool.map(lambda n: n, range(3000)))
    futures = [pool.submit(hang, n) for n in range(500)]
    print(sum(not future.cancel() for future in futures))
    raise KeyboardInterrupt
"""
    with start_script(PRELUDE + rest) as script:
        assert script.communicate()[0] == "4\n"


def test_calls_go_on_without_a_word_of_pauses_when_the_local_cluster_is_killed() -> None:
    rest = """
def wait(_):
    pathlib.Path(f"{os.getpid()}.pid").touch()
    while not os.path.exists("gate"):
        time.sleep(0.01)

print(len(list(Executor().map(wait, range(9)))))
"""
    with start_script(PRELUDE + rest) as script:
        residents = await_residents()
        [lock] = Path(os.environ["CLUSTER_HOME"]).glob("hosts/*/local/lock")
        os.kill(int(lock.read_text()), signal.SIGKILL)
        eventually(lambda: not any(map(is_alive, residents)))
        Path("gate").touch()
        stdout, stderr = script.communicate()
    assert stdout == "9\n"
    assert "pause" not in stderr
