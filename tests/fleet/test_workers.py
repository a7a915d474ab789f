import os
import signal
import socket
import subprocess
import sys
from importlib.util import find_spec

import pytest

from edgeshm.errors import InputError
from edgeshm_train.workers import Workers
from fleet_rig import obey

torch = pytest.importorskip("torch")


def run(*orders, most=2):
    done = dict(Workers(most).run(obey, range(len(orders)), orders.__getitem__))
    return [done[number] for number in range(len(orders))]


def test_a_fault_or_a_lost_worker_stops_no_other_job(tmp_path):
    refused, broken, dead, retried, warned, fine = run(
        "refuse", "break", "die", ("die once", tmp_path / "died"), "warn", "work"
    )
    assert (refused.result, refused.fault, refused.attempts) == (None, "No good.", 1)
    assert broken.fault.startswith("KeyError at fleet_rig.py:")
    assert "lost 3 times" in dead.fault
    assert (retried.result, retried.attempts) == ("done", 2)
    assert warned.notes == ("Mind the gap.",)
    assert (fine.result, fine.attempts, fine.notes) == ("done", 1, ())


def test_a_frozen_job_is_stopped_at_its_timeout_and_the_next_one_runs():
    orders, timeouts = ["freeze", "work"], [1, 60]
    done = dict(Workers(1).run(obey, range(2), orders.__getitem__, timeouts.__getitem__))
    assert ("did not finish in 1 s" in done[0].fault, done[0].attempts, done[1].result) == (True, 1, "done")


@pytest.mark.parametrize("harm", [signal.SIGSTOP, signal.SIGKILL])
def test_a_worker_that_is_harmed_between_jobs_blocks_nothing(monkeypatch, harm):
    monkeypatch.setattr("edgeshm_train.workers.local._TRANSFER_S", 1)
    orders, timeouts = ["pid", "work", "work"], [60, 1 if harm == signal.SIGSTOP else 60, 60]
    results = Workers(1).run(obey, range(3), orders.__getitem__, timeouts.__getitem__)
    os.kill(next(results)[1].result, harm)
    assert {key: done.result for key, done in results} == {1: None if harm == signal.SIGSTOP else "done", 2: "done"}


def test_jobs_are_packed_only_as_workers_come_free_and_packing_may_fail():
    packed = []

    def pack(number):
        packed.append(number)
        if number == 3:
            raise FileNotFoundError("gone")
        return "work"

    results = Workers(1).run(obey, range(5), pack)
    assert next(results)[0] == 0
    assert packed == [0]
    assert {number: done.fault for number, done in results} == {1: "", 2: "", 3: "gone", 4: ""}


def test_map_gives_every_other_result_before_it_raises():
    results = []
    with pytest.raises(InputError, match=r"1 of 3 runs failed\. The first: No good"):
        for result in Workers(1).map(obey, ["refuse", "work", "work"]):
            results.append(result)
    assert results == ["done", "done"]


def test_cores_and_gpus_are_shared_out(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 8)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,7")
    assert [done.result for done in run(*[("environment", "CUDA_VISIBLE_DEVICES")] * 2)] == ["5", "7"]
    assert [done.result for done in run(*[("environment", "OMP_NUM_THREADS")] * 2)] == ["4", "4"]
    assert run(("environment", "OMP_NUM_THREADS"))[0].result == "8"


def test_a_wrong_ray_address_is_refused_before_ray_is_started():
    if not find_spec("ray"):
        pytest.skip("needs Ray")
    script = """if True:
        import sys
        from edgeshm.errors import InputError
        from edgeshm_train.workers import Workers
        for address in sys.argv[1:]:
            try:
                list(Workers(ray=address).map(abs, [1]))
            except InputError as error:
                print(error)
    """
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        addresses = "local", "127.0.0.1:99999", f"127.0.0.1:{deaf.getsockname()[1]}"
        done = subprocess.run([sys.executable, "-c", script, *addresses], capture_output=True, text=True)
    local, too_high, silent = done.stdout.splitlines()
    assert "is not a Ray address" in local
    assert "is not a Ray address" in too_high
    assert silent.startswith("No Ray cluster answers")
