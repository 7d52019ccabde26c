"""A matmul that packs both operands and vectorizes a micro-kernel, beside OpenBLAS.

env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE python benchmarks/packed.py [THREADS]

Both get the same threads, one by default, and take turns. Whole calls are timed, with their allocation. One thread is
timed by the CPU time that it takes, so that other work on the machine counts for little.
"""

from __future__ import annotations

import os
import statistics
import sys
import time
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

import tilefuse_nb as tfn
from tilefuse_nb.backends.cpu.target import cpu_target

SCHEDULE = Path(__file__).with_name("schedules") / "cpu_packed_matmul.mlir"
TARGETS = {(1024, 1024, 1024): 1.0, (1000, 999, 1001): 0.9}
ROUNDS = 40


def scheduled(m: int, n: int, k: int) -> tfn.Program:
    """The sums fill three quarters of the registers, three to a row."""
    unit, text = cpu_target().vector_unit, SCHEDULE.read_text()
    for name, number in {"M": m, "N": n, "K": k, "MR": unit.registers // 4, "NR": 3 * unit.bytes // 4}.items():
        text = text.replace(f"${{{name}}}", str(number))
    return tfn.parse(text).transform()


def main(threads: int) -> int:
    os.environ["OMP_NUM_THREADS"] = str(threads)
    clock, rng, missed = time.process_time if threads == 1 else time.perf_counter, np.random.default_rng(0), 0
    for (m, n, k), target in TARGETS.items():
        kernel, a, b = scheduled(m, n, k).compile("cpu"), rng.random((m, k), np.float32), rng.random((k, n), np.float32)
        blas, ours = list[float](), list[float]()
        with threadpool_limits(threads, "blas"):
            np.testing.assert_allclose(kernel(a, b), a @ b, rtol=1e-4)
            for _ in range(ROUNDS):
                for run, times in ((np.matmul, blas), (kernel, ours)):
                    time.sleep(0.2 * (threads > 1))  # OpenBLAS's threads spin for a while after a call
                    run(a, b)
                    start = clock()
                    run(a, b)
                    times.append(clock() - start)
        work, best, median = 2 * m * n * k / 1e9, min(blas) / min(ours), statistics.median(np.divide(blas, ours))
        print(
            f"{m}x{n}x{k}: {work / min(ours):.1f} GFLOP/s, and OpenBLAS {work / min(blas):.1f}. "
            f"That is {best:.1%} at best, and {median:.1%} in the median round; the target is {target:.0%}."
        )
        missed += best < target
    return missed


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 1))
