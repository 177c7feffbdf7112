"""Tries programs in a process of their own, and prints each failure, shrunk."""

import logging
import multiprocessing
import resource
import signal
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import psutil
import torch

from tests.fuzz.generator import generate
from tests.fuzz.program import parse
from tests.fuzz.shrinking import shrunk
from tests.fuzz.trial import Fault, trial

_CPU_SECONDS = 30
_SPARE_BYTES = 3 << 30


def _prepare():
    room = psutil.Process().memory_info().vms + _SPARE_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (room, resource.RLIM_INFINITY))
    torch.set_num_threads(1)
    logging.disable(logging.ERROR)  # PyTorch's export logs each error before it raises it.
    torch.backends.mkldnn.enabled = False  # The kernels of these two spread NaN.
    torch.backends.nnpack.set_flags(False)


def _limited(function, *args):
    signal.setitimer(signal.ITIMER_VIRTUAL, _CPU_SECONDS)
    return function(*args)


class Sandbox:
    """A process to try programs in, which is replaced when one of them ends it."""

    def __enter__(self):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["tests.fuzz.campaign"])
        self._pool = ProcessPoolExecutor(1, context, _prepare)
        return self

    def __exit__(self, *error):
        self._pool.shutdown()

    def run(self, function, *args):
        try:
            return self._pool.submit(_limited, function, *args).result()
        except BrokenProcessPool:
            self.__enter__()
            raise

    def trial(self, program, *devices):
        try:
            return self.run(trial, program, *devices)
        except BrokenProcessPool:
            return Fault("cpu crashes or hangs"), Counter(["programs"])

    def report(self, program, fault):
        """The fault of the smallest program that still has it, and that program."""
        devices, faults = fault.kind.split()[:1], {str(program): fault}

        def still_fails(candidate):
            found = faults[str(candidate)] = self.trial(candidate, devices)[0]
            return found is not None and found.kind == fault.kind

        small = shrunk(program, still_fails)
        lines = [fault.kind, *faults[str(small)].detail.splitlines()]
        return "".join(f"# {line}\n" for line in lines) + str(small)


def campaign(programs):
    """Gives the counts. Each program is a seed, or text. An exception is shown once."""
    totals, raised = Counter(failures=0), set()
    with Sandbox() as sandbox:
        for each in programs:
            program = parse(each) if isinstance(each, str) else sandbox.run(generate, each)
            fault, counts = sandbox.trial(program)
            totals.update(counts)
            if fault:
                totals["failures"] += 1
            if fault and fault.kind not in raised:
                raised.update([fault.kind] if " raises " in fault.kind else [])
                seed = f"# seed {each}\n" if isinstance(each, int) else ""
                print(f"{seed}{sandbox.report(program, fault)}\n", flush=True)
    return totals
