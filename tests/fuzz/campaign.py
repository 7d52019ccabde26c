"""Runs many random schedules, counts how they end, and keeps the smallest example of each problem.

python tests/fuzz/campaign.py --cases 20000 --seed 0 --jobs 2 --mlir-every 50 --out found
python tests/fuzz/campaign.py --replay found/wrong-*.mlir [--show]
"""

import argparse
import math
import multiprocessing
import os
import random
import re
import signal
import sys
import time
import zlib
from collections import Counter
from functools import partial
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))  # for a run as a script

import schedule_judge as judge
from mlir_judge import ask_mlir
from schedule_judge import NEEDLESS, NOT_APPLICABLE, REFUSED, RIGHT, UNDECIDED, WRONG

SECONDS_PER_CASE = 20
COLUMNS = (RIGHT, REFUSED, NEEDLESS, WRONG, NOT_APPLICABLE, UNDECIDED)
FILE_PREFIXES = {WRONG: "wrong", NEEDLESS: "needless", UNDECIDED: "undecided", NOT_APPLICABLE: "skipped"}


def _time_out(*_):
    raise TimeoutError(f"no end after {SECONDS_PER_CASE} s of CPU time")


def limited(function, *arguments):
    signal.signal(signal.SIGPROF, _time_out)
    signal.setitimer(signal.ITIMER_PROF, SECONDS_PER_CASE, SECONDS_PER_CASE)
    try:
        return function(*arguments)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def run_case(options, number):
    """The case, and whether MLIR could judge it, or None if it was not asked."""
    payload, case = limited(judge.random_case, random.Random(f"{options.seed}/{number}"), options.light)
    is_sampled = options.mlir_every and number % options.mlir_every == 0 and case.outcome == RIGHT
    return case, ask_mlir(payload, case) if is_sampled else None


class Tally:
    def __init__(self):
        self.cases, self.steps, self.groups, self.mlir = Counter(), Counter(), Counter(), Counter()
        self.smallest = {}

    def add(self, case, mlir):
        self.cases[case.outcome] += 1
        self.mlir[mlir] += 1
        for number, step in enumerate(case.steps, 1):
            self.steps[step.transform, case.outcome if number == len(case.steps) else RIGHT] += 1
        for attempt in case.skipped:
            self.steps[attempt.steps[-1].transform, NOT_APPLICABLE] += 1
            self._group(attempt)
        if case.outcome in (WRONG, NEEDLESS, UNDECIDED):
            self._group(case)

    def _group(self, case):
        self.groups[case.signature] += 1
        best = self.smallest.get(case.signature, case)
        self.smallest[case.signature] = min(best, case, key=lambda one: len(one.payload) + 200 * len(one.steps))

    def print_table(self):
        rows = [("", COLUMNS), ("cases", [self.cases[column] for column in COLUMNS])]
        for transform in sorted({transform for transform, _ in self.steps}):
            rows.append((f"  {transform}", [self.steps[transform, column] for column in COLUMNS]))
        for label, cells in rows:
            print(f"{label:30}" + "".join(f"{cell:>{len(column) + 3}}" for cell, column in zip(cells, COLUMNS)))
        print(f"MLIR judged {self.mlir[True]} outputs, and could not judge {self.mlir[False]} more.")

    def print_groups(self, outcome, folder):
        groups = [(signature, count) for signature, count in self.groups.most_common() if signature[0] == outcome]
        print(f"\n{outcome}: {len(groups)} groups" if groups else "", end="\n" * bool(groups))
        for signature, count in groups:
            _, transform, cause = signature
            name = f"{FILE_PREFIXES[outcome]}-{transform}-{zlib.crc32(cause.encode()) % 16**4:04x}.mlir"
            print(f"{count:6}  {name if folder else transform}  {cause}")
            if folder:
                (folder / name).write_text(str(limited(judge.without_idle_steps, self.smallest[signature])))


def campaign(options):
    start, tally = time.monotonic(), Tally()
    if options.out:
        options.out.mkdir(parents=True, exist_ok=True)
    with multiprocessing.Pool(options.jobs) as pool:
        for number, (case, mlir) in enumerate(pool.imap(partial(run_case, options), range(options.cases), 20)):
            tally.add(case, mlir)
            if case.outcome == WRONG:
                print(f"case {number} is wrong: {case.problem.cause}", flush=True)
                if options.out:
                    (options.out / f"case-{number}.mlir").write_text(str(case))
            if time.monotonic() - start > 60 * options.minutes:
                break
    tally.print_table()
    for outcome in [NOT_APPLICABLE] * options.skipped + [UNDECIDED, NEEDLESS, WRONG]:
        tally.print_groups(outcome, options.out)
    print(f"\n{tally.cases.total():,} cases, seed {options.seed}, {time.monotonic() - start:.0f} s")
    return tally.cases[WRONG]


def replay(options):
    wrong = 0
    for path in options.replay:
        case = limited(judge.replay, path.read_text())
        wrong += case.outcome == WRONG
        print(f"{path}: {case.outcome}")
        for problem in filter(None, (attempt.problem for attempt in [*case.skipped, case])):
            print(re.sub(r"(?m)^", "    ", problem.message))
        if options.show:
            print(case.output)
    return wrong


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", type=int, default=1000)
    parser.add_argument("--minutes", type=float, default=math.inf, help="stop early, and count the cases so far")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--light", action="store_true", help="check each result on one set of inputs: faster, weaker")
    parser.add_argument("--mlir-every", type=int, default=0, metavar="N", help="MLIR judges every Nth case, if right")
    parser.add_argument("--out", type=Path, help="a folder for the smallest example of each group")
    parser.add_argument("--skipped", action="store_true", help="also group the steps that do not apply")
    parser.add_argument("--replay", type=Path, nargs="+", metavar="FILE", help="run these examples again")
    parser.add_argument("--show", action="store_true", help="with --replay, print the last program made")
    options = parser.parse_args()
    os.environ["TQDM_DISABLE"] = "1"
    return int(bool((replay if options.replay else campaign)(options)))


if __name__ == "__main__":
    sys.exit(main())
