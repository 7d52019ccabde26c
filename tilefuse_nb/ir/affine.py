"""Affine maps: how an op's loops index its operands, and how index ops compute."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path

import lark

from tilefuse_nb import limits
from tilefuse_nb.errors import Error
from tilefuse_nb.ir import index
from tilefuse_nb.ir.index import Atom, Call, Expr, Index


@dataclass(frozen=True, slots=True)
class Dim:
    """A map's input. Symbols are numbered after the dimensions."""

    position: int


def dim(position: int) -> Expr:
    return index.variable(Dim(position))


def sole_dim(result: Index) -> int | None:
    """The input's position, if the result is that input and nothing more."""
    atom = index.sole_atom(result)
    return atom.position if isinstance(atom, Dim) else None


def dims_in(*results: Index) -> list[int]:
    return [atom.position for atom in index.variables(*results) if isinstance(atom, Dim)]


def is_linear(result: Index) -> bool:
    return all(isinstance(atom, Dim) for atom in index.terms_of(result))


def subscript_range(subscript: Index, sizes: Sequence[Index]) -> tuple[Index, Index]:
    """Bounds on a subscript while each loop runs from 0 to its size."""
    low: Index = index.constant_of(subscript)
    high = low
    for atom, factor in index.terms_of(subscript).items():
        ends: Sequence[Index]
        if isinstance(atom, Dim):
            ends = 0, sizes[atom.position] - 1
        else:
            assert isinstance(atom, Call)
            dividend, divisor = atom.arguments
            if atom.function == "mod":
                ends = 0, divisor - 1
            else:
                ends = [index.FUNCTIONS[atom.function](end, divisor) for end in subscript_range(dividend, sizes)]
        low, high = low + ends[factor < 0] * factor, high + ends[factor > 0] * factor
    return low, high


@dataclass(frozen=True, slots=True)
class AffineMap:
    dims: int
    results: tuple[Index, ...]
    symbols: int = 0
    names: tuple[str, ...] = field(default=(), compare=False)
    # MLIR tells `d1 + d0 * 2` from `d0 * 2 + d1`, so a map that was read prints as it was written.
    written: str = field(default="", compare=False)

    @staticmethod
    def picking(dims: int, positions: Iterable[int], names: Sequence[str] = ()) -> AffineMap:
        return AffineMap(dims, tuple(map(dim, positions)), names=tuple(names))

    def __call__(self, inputs: Sequence[Index]) -> list[Index]:
        values: dict[Atom, Index] = {Dim(position): value for position, value in enumerate(inputs)}
        return [index.substitute(result, values) for result in self.results]

    def with_results(self, results: Iterable[Index]) -> AffineMap:
        results = tuple(results)
        return self if results == self.results else AffineMap(self.dims, results, self.symbols, self.names)

    @property
    def positions(self) -> list[int | None]:
        return [sole_dim(result) for result in self.results]

    @property
    def is_projected_permutation(self) -> bool:
        """Whether each result is a different input."""
        return len(set(self.positions) - {None}) == len(self.results)

    @property
    def is_permutation(self) -> bool:
        return self.is_projected_permutation and len(self.results) == self.dims

    @property
    def input_names(self) -> tuple[str, ...]:
        return self.names or (*(f"d{n}" for n in range(self.dims)), *(f"s{n}" for n in range(self.symbols)))

    def spell(self, result: Index) -> str:
        names: dict[Atom, str] = {Dim(position): name for position, name in enumerate(self.input_names)}
        return index.spell(result, names.__getitem__)

    def __str__(self) -> str:
        if self.written:
            return self.written
        names = self.input_names
        symbols = f"[{', '.join(names[self.dims :])}]" if self.symbols else ""
        return f"affine_map<({', '.join(names[: self.dims])}){symbols} -> ({', '.join(map(self.spell, self.results))})>"


def _bounded(expression: Index) -> Index:
    """Products can double an expression at every step, and whatever walks it later does so by recursion."""
    level, terms = [expression], 0
    for _ in range(limits.NESTING):
        numbers = [number for part in level for number in (index.constant_of(part), *index.terms_of(part).values())]
        if any(abs(number) >> 63 for number in numbers):
            raise Error("a number in this affine map does not fit in an index")
        atoms = [atom for part in level for atom in index.terms_of(part)]
        terms += len(atoms)
        if terms > limits.AFFINE_TERMS:
            raise Error(f"this affine map multiplies out to more than the limit of {limits.AFFINE_TERMS} terms")
        level = [argument for atom in atoms if isinstance(atom, Call) for argument in atom.arguments]
        if not level:
            return expression
    raise Error(f"this affine map nests deeper than the limit of {limits.NESTING}")


def _expect_affine(call: Call, dims: Sequence[str]) -> None:
    varies = [any(name in dims for name in index.variables(argument)) for argument in call.arguments]
    is_affine = sum(varies) <= 1 if call.function == "*" else not varies[1]
    if not is_affine:
        hint = "Multiply and divide only by constants and symbols."
        raise Error(f"`{index.spell(index.variable(call), str)}` is not affine", hint=hint)


@lark.v_args(inline=True)
class _Evaluate(lark.Transformer[lark.Token, AffineMap]):
    """Builds expressions over the names as written; `start` then numbers them."""

    def name(self, token: lark.Token) -> Index:
        return index.variable(str(token))

    def number(self, token: lark.Token) -> Index:
        return _bounded(int(token, 16 if "x" in token else 10))

    def negate(self, operand: Index) -> Index:
        return -operand

    def add(self, left: Index, right: Index) -> Index:
        return _bounded(left + right)

    def subtract(self, left: Index, right: Index) -> Index:
        return _bounded(left - right)

    def multiply(self, left: Index, right: Index) -> Index:
        return _bounded(left * right)

    def floordiv(self, left: Index, right: Index) -> Index:
        return _bounded(index.floordiv(left, right))

    def ceildiv(self, left: Index, right: Index) -> Index:
        return _bounded(index.ceildiv(left, right))

    def mod(self, left: Index, right: Index) -> Index:
        return _bounded(index.mod(left, right))

    def names(self, *tokens: lark.Token) -> list[str]:
        return [str(token) for token in tokens]

    def sums(self, *results: Index) -> tuple[Index, ...]:
        return results

    def start(self, dims: list[str], symbols: list[str] | None, results: tuple[Index, ...]) -> AffineMap:
        names = (*dims, *(symbols or []))
        inputs: dict[Atom, Index] = {name: dim(position) for position, name in enumerate(names)}
        if len(inputs) < len(names):
            raise Error("two inputs of this affine map have the same name")
        for name in index.variables(*results):
            if name not in inputs:
                raise Error(f"`{name}` is not an input of this affine map", hint=f"Its inputs: ({', '.join(names)}).")
        for atom in index.atoms(*results):
            if isinstance(atom, Call):
                _expect_affine(atom, dims)
        numbered = tuple(index.substitute(result, inputs) for result in results)
        return AffineMap(len(dims), numbered, len(names) - len(dims), names)


@cache
def _parser() -> lark.Lark:
    grammar = Path(__file__).with_name("affine.lark").read_text()
    return lark.Lark(grammar, parser="lalr", lexer="basic", transformer=_Evaluate())


@lru_cache(maxsize=4096)
def parse_map(text: str) -> AffineMap:
    text = " ".join(text.split())
    if len(text) > limits.AFFINE_MAP_CHARACTERS:
        raise Error(f"this affine map is longer than the limit of {limits.AFFINE_MAP_CHARACTERS:,} characters")
    try:
        parsed = _parser().parse(text)
    except lark.UnexpectedInput as error:
        raise Error(
            f"cannot read this affine map from `{text[error.pos_in_stream or 0 :][:30]}` on",
            hint="A map looks like `affine_map<(i, j) -> (i * 2 + j)>`, with +, -, *, floordiv, ceildiv and mod.",
        ) from None
    assert isinstance(parsed, AffineMap)
    return AffineMap(parsed.dims, parsed.results, parsed.symbols, parsed.names, written=text)
