"""Proves random legal schedules, and tries to prove them with a fault planted.

The trials and the plain interpreter judge each proof too.

python tests/checking/proof/proof_campaign.py 5000 [--first 0] [--trials-every 1] [--faults-every 1]
"""

import argparse
import random
import sys
from collections import Counter
from pathlib import Path
from unittest.mock import patch

sys.path += [str(Path(__file__).parents[2] / folder) for folder in ("", "checking")]  # for a run as a script

from planted_faults import FAULTS, damage, interpret, is_plain, mutant, scheduled
from schedule_judge import gist

import tilefuse_nb as tfn
from tilefuse_nb import limits


def by_trials(before, after):
    with patch.object(limits, "PROOF_SECONDS", 0):
        return tfn.check(before, after)


def outcomes(seed, with_trials=True, faults=FAULTS):
    """Pairs of what was asked and how it ended. An ending in capitals is a wrong verdict."""
    before, after, inputs = scheduled(seed)
    if after is before:
        return
    proof = tfn.prove(before, after)
    if proof.status == "cannot tell":
        yield "schedule", gist(proof.headline.partition("counterexample: ")[2] or proof.headline)
    elif not proof:
        yield "schedule", "DIFFERS"
    else:
        yield "schedule", "proved" if proof.proved else "proved for a range"
        if with_trials:
            yield "trials", "DISAGREE" if by_trials(before, after).status == "differs" else "agree"
    if not is_plain(after, inputs):
        return
    expected = interpret(before, inputs)
    if proof:
        yield "plain", "agrees" if damage(expected, after, inputs) == "harmless" else "DISAGREES"
    for program in filter(None, (mutant(after, fault, random.Random(seed)) for fault in faults)):
        verdict = tfn.prove(before, program)
        if damage(expected, program, inputs) != "harmless":
            yield "fault", "PROVED" if verdict else verdict.status
        elif verdict and with_trials:  # other inputs may show what these did not
            yield "trials", "DISAGREE" if by_trials(before, program).status == "differs" else "agree"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", type=int)
    parser.add_argument("--first", type=int, default=0, help="seed")
    parser.add_argument("--trials-every", type=int, default=1)
    parser.add_argument("--faults-every", type=int, default=1)
    options, counts, examples = parser.parse_args(), Counter(), {}
    for seed in range(options.first, options.first + options.cases):
        for row in outcomes(seed, seed % options.trials_every == 0, FAULTS * (seed % options.faults_every == 0)):
            counts[row] += 1
            examples.setdefault(row, []).append(seed)
    for row, number in sorted(counts.items(), key=lambda item: (item[0][0], -item[1])):
        print(f"{row[0]:9}{number:6}  {row[1]}  (seeds {', '.join(map(str, examples[row][:4]))})")
    return int(any(ending.isupper() for _, ending in counts))


if __name__ == "__main__":
    sys.exit(main())
