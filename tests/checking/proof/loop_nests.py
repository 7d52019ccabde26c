"""Random loop nests that update two buffers, each beside a nest with one change, which may or may not matter.

python tests/checking/proof/loop_nests.py 1000 [FIRST]
"""

import random
import sys
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

import tilefuse_nb as tfn

SIDE, BUFFER = 3, "memref<8xi32>"
SUBSCRIPTS = ["0", "i", "i", "i", "j", "j", "i + 1", "j + 1", "i + j", "2 - i", "i * 3 + j mod 2", "i floordiv 2"]
OPS = {"addi": np.add, "muli": np.multiply, "subi": np.subtract, "maxsi": np.maximum, "xori": np.bitwise_xor}


@dataclass(frozen=True)
class Statement:
    """`places[0] = op(places[1], places[2])`. A place is a buffer's name and a subscript."""

    op: str
    places: tuple


@dataclass(frozen=True)
class Nest:
    statements: tuple
    loops: str = "ij"
    backwards: str = ""  # the loops that count down
    is_split: bool = False  # so each statement has loops of its own

    @property
    def bodies(self):
        return [(each,) for each in self.statements] if self.is_split else [self.statements]

    def text(self):
        lines = [f"func.func @main(%a: {BUFFER}, %b: {BUFFER}, %c: {BUFFER}) {{"]
        for body in self.bodies:
            for name in self.loops:
                value = f"{SIDE - 1} - n" if name in self.backwards else "n"
                lines += [f"affine.for %n{name} = 0 to {SIDE} {{"]
                lines += [f"%{name} = affine.apply affine_map<(n) -> ({value})>(%n{name})"]
            for n, statement in enumerate(body):
                at = [f"%{name}[{at.replace('i ', '%i ').replace('j', '%j')}]" for name, at in _spaced(statement)]
                lines += [f"%v{n}{k} = affine.load {at[k]} : {BUFFER}" for k in (1, 2)]
                lines += [
                    f"%v{n} = arith.{statement.op} %v{n}1, %v{n}2 : i32",
                    f"affine.store %v{n}, {at[0]} : {BUFFER}",
                ]
            lines += ["}"] * len(self.loops)
        return "\n".join([*lines, "return }"])

    def run(self, inputs):
        buffers = dict(zip("abc", inputs.copy()))
        for body in self.bodies:
            for point in np.ndindex(SIDE, SIDE):
                known = {name: SIDE - 1 - n if name in self.backwards else n for name, n in zip(self.loops, point)}
                for statement in body:
                    target, *operands = (buffers[name][_value(at, known) :][:1] for name, at in statement.places)
                    target[:] = OPS[statement.op](*operands)
        return np.array(list(buffers.values()))


def _spaced(statement):
    return [(name, at + " ") for name, at in statement.places]


def _value(subscript, known):
    return eval(subscript.replace("floordiv", "//").replace("mod", "%"), known.copy())


def _statement(source):
    target = source.choice("ab"), source.choice(SUBSCRIPTS)
    left, right = ((source.choice("abcc"), source.choice(SUBSCRIPTS)) for _ in range(2))
    return Statement(source.choice(["addi", "addi", *OPS]), (target, target if source.random() < 0.7 else left, right))


def nests(seed):
    source = random.Random(seed)
    nest = Nest(tuple(_statement(source) for _ in range(source.choice([1, 1, 2]))))
    (first, *rest) = nest.statements
    target, left, right = first.places
    changes = [{"loops": "ji"}, {"backwards": "i"}, {"backwards": "j"}, {"loops": "ji", "backwards": "ij"}]
    changes += [{"is_split": True}, {"statements": nest.statements[::-1]}] * 2 * len(rest)
    others = [(target, right, left), (target, left, (right[0], source.choice(SUBSCRIPTS)))]
    changes += [{"statements": (replace(first, places=places), *rest)} for places in others]
    return nest, replace(nest, **source.choice(changes))


def outcome(seed):
    """An ending in capitals is a wrong verdict."""
    first, second = nests(seed)
    inputs = np.random.default_rng(seed).integers(-99, 99, (20, 3, 8), np.int32)
    are_same = all((first.run(each) == second.run(each)).all() for each in inputs)
    status = tfn.prove(tfn.parse(first.text()), tfn.parse(second.text())).status
    return "PROVED" if status == "same" and not are_same else status


if __name__ == "__main__":
    count, first, *_ = [*map(int, sys.argv[1:]), 0]
    endings = {seed: outcome(seed) for seed in range(first, first + count)}
    print(dict(Counter(endings.values())), [seed for seed, ending in endings.items() if ending.isupper()])
