"""Index arithmetic: sums of multiples of atoms, kept in a normal form so that equal sums compare equal.

An atom is a variable, such as a map's dimension or an SSA value, or a `Call` of one of the functions
below. An expression without variables is a plain `int`, so `isinstance(size, int)` asks "is it static?".
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from tilefuse_nb import limits
from tilefuse_nb.errors import Error

Atom = Hashable


class Expr:
    __slots__ = ("_hash", "constant", "terms")

    def __init__(self, terms: dict[Atom, int], constant: int = 0) -> None:
        self.terms = terms
        self.constant = constant
        self._hash = hash((frozenset(terms.items()), constant))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.constant == other.constant and self.terms == other.terms

    def __add__(self, other: Index) -> Index:
        if isinstance(other, int):
            return Expr(self.terms, self.constant + other) if other else self
        terms = dict(self.terms)
        for atom, factor in other.terms.items():
            terms[atom] = terms.get(atom, 0) + factor
        return linear(terms, self.constant + other.constant)

    def __mul__(self, other: Index) -> Index:
        if isinstance(other, int):
            return linear({atom: factor * other for atom, factor in self.terms.items()}, self.constant * other)
        if len(self.terms) * len(other.terms) > limits.AFFINE_TERMS:
            raise Error(f"this index expression multiplies out to more than {limits.AFFINE_TERMS} terms")
        products = (_product(a, b) * (m * n) for a, m in self.terms.items() for b, n in other.terms.items())
        return sum(products, self * other.constant + (other - other.constant) * self.constant)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Index:
        return self * -1

    def __sub__(self, other: Index) -> Index:
        return self + -other

    def __rsub__(self, other: Index) -> Index:
        return -self + other

    def __floordiv__(self, other: Index) -> Index:
        return floordiv(self, other)

    def __rfloordiv__(self, other: Index) -> Index:
        return floordiv(other, self)

    def __mod__(self, other: Index) -> Index:
        return mod(self, other)

    def __rmod__(self, other: Index) -> Index:
        return mod(other, self)

    def __repr__(self) -> str:
        return spell(self, repr)

    def __str__(self) -> str:
        return spell(self, str)


Index = int | Expr


@dataclass(frozen=True, slots=True)
class Call:
    function: str  # *, floordiv, ceildiv, mod, min or max
    arguments: tuple[Index, ...]


def variable(atom: Atom) -> Expr:
    return Expr({atom: 1})


def linear(terms: Mapping[Atom, int], constant: int = 0) -> Index:
    kept = {atom: factor for atom, factor in terms.items() if factor}
    return Expr(kept, constant) if kept else constant


def sole_atom(index: Index) -> Atom | None:
    """The atom, if the expression is nothing more."""
    if isinstance(index, Expr) and not index.constant and len(index.terms) == 1:
        ((atom, factor),) = index.terms.items()
        if factor == 1:
            return atom
    return None


def terms_of(index: Index) -> dict[Atom, int]:
    return index.terms if isinstance(index, Expr) else {}


def constant_of(index: Index) -> int:
    return index.constant if isinstance(index, Expr) else index


def arguments_of(atom: Atom, function: str) -> tuple[Index, ...]:
    """The arguments of a call of `function`; any other atom is a call with itself as the only argument."""
    return atom.arguments if isinstance(atom, Call) and atom.function == function else (variable(atom),)


def _product(left: Atom, right: Atom) -> Expr:
    return variable(Call("*", tuple(sorted(arguments_of(left, "*") + arguments_of(right, "*"), key=repr))))


def _split(index: Index, divisor: int) -> tuple[Index, Index]:
    """`whole` and `rest` such that index == whole * divisor + rest."""
    whole = {atom: factor // divisor for atom, factor in terms_of(index).items() if factor % divisor == 0}
    constant = constant_of(index)
    quotient = linear(whole, constant // divisor if constant % divisor == 0 else 0)
    return quotient, index - quotient * divisor


def _divide(function: str, index: Index, divisor: Index) -> tuple[Index, Index]:
    """The multiples of the divisor that come out whole, and `function` of the rest."""
    if not isinstance(divisor, int):
        return 0, 0 if index == 0 else variable(Call(function, (index, divisor)))
    if divisor <= 0:
        raise Error(f"`{function}` needs a positive divisor, not {divisor}")
    whole, rest = _split(index, divisor)
    if isinstance(rest, int):
        return whole, {"floordiv": rest // divisor, "ceildiv": -(-rest // divisor), "mod": rest % divisor}[function]
    return whole, variable(Call(function, (rest, divisor)))


def floordiv(index: Index, divisor: Index) -> Index:
    whole, rest = _divide("floordiv", index, divisor)
    return whole + rest


def ceildiv(index: Index, divisor: Index) -> Index:
    whole, rest = _divide("ceildiv", index, divisor)
    return whole + rest


def mod(index: Index, divisor: Index) -> Index:
    return _divide("mod", index, divisor)[1]


def _extreme(function: str, pick: Callable[[int, int], int], indices: Iterable[Index]) -> Index:
    best: dict[Index, int] = {}  # of candidates that differ by a constant, only one can win
    for index in indices:
        atom = sole_atom(index)
        for candidate in arguments_of(atom, function) if atom else (index,):
            constant = constant_of(candidate)
            best[candidate - constant] = pick(constant, best.get(candidate - constant, constant))
    candidates = tuple(varying + constant for varying, constant in best.items())
    return candidates[0] if len(candidates) == 1 else variable(Call(function, candidates))


def minimum(*indices: Index) -> Index:
    return _extreme("min", min, indices)


def maximum(*indices: Index) -> Index:
    return _extreme("max", max, indices)


def product(indices: Iterable[Index]) -> Index:
    one: Index = 1
    return reduce(lambda left, right: left * right, indices, one)


def linearized(indices: Sequence[Index], sizes: Sequence[Index]) -> Index:
    position: Index = 0
    for at, size in zip(indices, sizes):
        position = position * size + at
    return position


def delinearized(position: Index, sizes: Sequence[Index]) -> list[Index]:
    """The last index moves fastest."""
    indices: list[Index] = []
    for size in reversed(sizes[1:]):
        indices.insert(0, mod(position, size or 1))
        position = floordiv(position, size or 1)
    return [position, *indices][: len(sizes)]


FUNCTIONS: dict[str, Callable[..., Index]] = {
    "*": lambda *factors: product(factors),
    "floordiv": floordiv,
    "ceildiv": ceildiv,
    "mod": mod,
    "min": minimum,
    "max": maximum,
}
DIVISIONS = ("floordiv", "ceildiv", "mod")


def in_64_bits(number: int) -> int:
    """What an `index` holds of it at run time."""
    return (number + 2**63) % 2**64 - 2**63


def rebuild(index: Index, replace: Callable[[Atom], Index]) -> Index:
    """The sum, with `replace(atom)` in place of each of its own atoms."""
    total: Index = constant_of(index)
    for atom, factor in terms_of(index).items():
        total += replace(atom) * factor
    return total


def substitute(index: Index, values: Mapping[Atom, Index]) -> Index:
    """The expression with the given variables replaced, at any depth."""

    def replace(atom: Atom) -> Index:
        if isinstance(atom, Call):
            return FUNCTIONS[atom.function](*(substitute(argument, values) for argument in atom.arguments))
        return values[atom] if atom in values else variable(atom)

    return rebuild(index, replace)


def length_of(steps: range) -> int:
    """`len` stops at 2**31 where Python has 32 bits, as in a browser."""
    return max(0, -((steps.start - steps.stop) // steps.step))


def call_on_integers(function: str, arguments: list[int]) -> int:
    return constant_of(FUNCTIONS[function](*arguments))


def evaluate(
    index: Index,
    known: dict[Atom, Any],
    variable: Callable[[Atom], Any] | None = None,
    call: Callable[[str, list[Any]], Any] = call_on_integers,
) -> Any:
    """Its value, as a number or as whatever `call` works on. `known` keeps each atom's; `variable` gives the rest."""
    total: Any = in_64_bits(constant_of(index))
    for atom, factor in terms_of(index).items():
        if atom not in known and isinstance(atom, Call):
            known[atom] = call(atom.function, [evaluate(part, known, variable, call) for part in atom.arguments])
        elif atom not in known and variable:
            known[atom] = variable(atom)
        term = known[atom] if factor == 1 else known[atom] * in_64_bits(factor)
        total = term if isinstance(total, int) and not total else total + term  # an array is not copied needlessly
    return total


def atoms(*indices: Index) -> Iterator[Atom]:
    """Every atom at any depth, calls included."""
    for index in indices:
        for atom in terms_of(index):
            yield atom
            if isinstance(atom, Call):
                yield from atoms(*atom.arguments)


def variables(*indices: Index) -> list[Atom]:
    return list(dict.fromkeys(atom for atom in atoms(*indices) if not isinstance(atom, Call)))


def common_factor(index: Index) -> int:
    """A number that divides the expression whatever its variables are; 0 for the constant 0."""
    return math.gcd(constant_of(index), *terms_of(index).values())


def spell(index: Index, name: Callable[[Atom], str]) -> str:
    """The expression in MLIR's affine syntax, with `min(…)` and `max(…)` added."""

    def operand(argument: Index) -> str:
        atom = sole_atom(argument)
        bare = isinstance(argument, int) or (atom is not None and not isinstance(atom, Call))
        return spell(argument, name) if bare else f"({spell(argument, name)})"

    def term(atom: Atom, factor: int, negated: bool) -> str:
        if not isinstance(atom, Call):
            text = name(atom)
        elif atom.function in ("min", "max"):
            text = f"{atom.function}({', '.join(spell(argument, name) for argument in atom.arguments)})"
        else:
            text = f" {atom.function} ".join(map(operand, atom.arguments))
            if atom.function != "*" and (factor != 1 or negated):
                text = f"({text})"
        return text if factor == 1 else f"{text} * {factor}"

    parts = [(factor < 0, term(atom, abs(factor), factor < 0)) for atom, factor in terms_of(index).items()]
    constant = constant_of(index)
    if constant or not parts:
        parts.append((constant < 0, str(abs(constant))))
    parts.sort(key=lambda part: part[0])
    text = "".join(f" {'-' if negative else '+'} {part}" for negative, part in parts)
    return text[3:] if text[1] == "+" else "-" + text[3:]
