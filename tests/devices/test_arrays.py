"""`log` with values that a device has yet to compute."""

import sys
import threading
import time

import stepwatch as sw


class Future:
    """Behaves as a JAX array does, and is computed when the test says so."""

    def __init__(self, value):
        self.value, self.ready, self.maker = value, threading.Event(), threading.get_ident()

    def is_ready(self):
        return self.ready.is_set()

    def block_until_ready(self):
        assert threading.get_ident() != self.maker
        self.ready.wait()

    def item(self):
        self.block_until_ready()
        return self.value


def test_log_never_waits_and_the_values_arrive_later(recorded):
    interval = sys.getswitchinterval()

    def job():
        futures = [Future(value) for value in (1.0, 2.0, 6.0)]
        for future in sw.steps(futures):
            sw.log(loss=future)
        for future in futures:
            time.sleep(0.2)
            future.ready.set()

    report = recorded(job)
    assert report["metrics"] == {"train": {"loss": 3.0}}
    assert report["time_s"]["compute"] >= 0.6
    assert sys.getswitchinterval() == interval


def test_busy_python_code_is_not_taken_for_the_device(recorded):
    def busy_loader():
        for _ in range(40):
            until = time.perf_counter() + 0.01
            while time.perf_counter() < until:
                pass
            yield Future(1.0)

    def job():
        for future in sw.steps(busy_loader()):
            sw.log(loss=future)
            future.ready.set()

    assert recorded(job)["findings"][0]["kind"] == "input-bound"
