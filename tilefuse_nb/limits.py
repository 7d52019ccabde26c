"""Sizes past which input is refused. docs/limits.md lists them for users."""

import sys

TEXT_CHARACTERS = 256 * 2**20
NESTING = 48  # regions in regions, brackets in brackets
RANK = 16  # dimensions of a tensor
AFFINE_MAP_CHARACTERS = 4_000
AFFINE_TERMS = 500
CALL_DEPTH = 32  # functions that call functions, sequences that include sequences
UNROLLED_OPS = 50_000
TRACED_STEPS = 2_000  # operations on arrays, in one function given to from_numpy
HANDLE_ENTRIES = 1_000_000
SCRIPT_STEPS = 200_000
SWEEP_POINTS = 100_000
THREAD_ITERATIONS = 2**32  # of a forall on a CPU
COMPILE_SECONDS = 60
CACHE_BYTES = 128 * 2**20  # of compiled code

# Defaults; a run or a check can be given others.
RUN_MEMORY = min(4 * 2**30, sys.maxsize // 2 + 1)  # bytes; a browser tab can address only 4 GiB in all
RUN_WORK = 2 * 10**10  # scalar operations; docs/limits.md says how they are counted
PROOF_SECONDS: float = 2  # of CPU time, for a small function; checker.py scales it
