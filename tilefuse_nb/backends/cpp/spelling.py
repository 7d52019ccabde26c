"""Names and index expressions as C++. A user's name is only ever used as an identifier made of its letters."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Iterator, MutableMapping, Sequence
from contextlib import contextmanager
from itertools import count

from tilefuse_nb.analysis.bounds import Variable, at_most
from tilefuse_nb.backends.cpp.scalars import C_TYPES, RESERVED, c_type, literal
from tilefuse_nb.backends.lowering.statements import Float
from tilefuse_nb.errors import Location
from tilefuse_nb.ir import index
from tilefuse_nb.ir.index import DIVISIONS, Atom, Call, Index
from tilefuse_nb.ir.types import I1, INDEX, Type

# What the lanes of a CPU's vectors may be, by their bytes.
SIGNED, UNSIGNED = ({size: C_TYPES[f"{sign}int{8 * size}"] for size in (1, 2, 4, 8)} for sign in ("", "u"))
ITEMSIZES = {name: size for names in (SIGNED, UNSIGNED, {4: "float", 8: "double"}) for size, name in names.items()}
_HELPERS = {"min": "smaller", "max": "larger", "floordiv": "floordiv", "ceildiv": "ceildiv", "mod": "floormod"}
_COMMENT_WIDTH = 90


def vector_type(element: str, lanes: int) -> str:
    return element.replace("unsigned ", "u").replace("signed ", "").replace("long long", "long") + f"x{lanes}"


_OURS = {"error", "failure", "runtime", "results", "lane"}
_OURS |= {vector_type(element, 2**power) for element in ITEMSIZES for power in range(1, 7)}


def identifier(name: str) -> str:
    word = "_".join(re.findall(r"[A-Za-z0-9]+", name[:40])) or "value"
    word = word if len(word) == 1 else word.lower()  # macros have capitals
    return f"v{word}" if word[0].isdigit() else word


def comment(text: str) -> str:
    """A backslash, or the trigraph for one, would join the next line to a comment."""
    words = " ".join(re.sub(r"[^ -~]|\\|\?(?=\?)", " ", text[: 4 * _COMMENT_WIDTH]).split())
    return "// " + (words if len(words) <= _COMMENT_WIDTH else words[: _COMMENT_WIDTH - 3] + "...")


def quoted_line(location: Location) -> str:
    """Without what a script may leave out: results, prefixes and types."""
    text = location.line_text[location.column - 1 :][: 4 * _COMMENT_WIDTH].partition(" : ")[0]
    return f"line {location.line}: " + re.sub(r"^(%[^=]*= *)?(transform\.)?(structured\.)?", "", text)


class Speller:
    def __init__(self, index_type: str) -> None:
        self.index_type = index_type
        self.names: ChainMap[object, str] = ChainMap()
        self.taken: MutableMapping[str, None] = ChainMap()

    @contextmanager
    def scope(self) -> Iterator[None]:
        outside = self.names, self.taken
        self.names, self.taken = self.names.new_child(), ChainMap({}, self.taken)
        yield
        self.names, self.taken = outside

    def declare(self, thing: object, wanted: str) -> str:
        word = identifier(wanted)
        candidates = (word if number == 1 else f"{word}_{number}" for number in count(1))
        name = next(name for name in candidates if not (name in self.taken or name in RESERVED or name in _OURS))
        self.names[thing], self.taken[name] = name, None
        return name

    def scalar(self, value: Index, type: Type) -> str:
        """Fit to be an operand of the given type."""
        atom = index.sole_atom(value)
        if isinstance(atom, Float):
            return literal(atom.value, type)
        if isinstance(value, int):
            return literal(value, type) if type != INDEX else self.factor(value)
        if type == INDEX or (isinstance(atom, Variable) and atom.type == type):
            return self.factor(value)
        return f"static_cast<{c_type(type)}>({self.sum(value)})"

    def value(self, value: Index, type: Type) -> str:
        return self.sum(value) if type == INDEX else self.scalar(value, type)

    def sum(self, expression: Index) -> str:
        terms = sorted(index.terms_of(expression).items(), key=lambda term: -abs(term[1]))
        parts = [(factor < 0, self._term(atom, abs(factor))) for atom, factor in terms]
        if (constant := index.constant_of(expression)) or not parts:
            parts.append((False, self.factor(constant)) if abs(constant) >> 31 else (constant < 0, str(abs(constant))))
        parts.sort(key=lambda part: part[0])
        text = "".join(f" {'-' if is_negative else '+'} {part}" for is_negative, part in parts)
        return text[3:] if text[1] == "+" else f"-{text[3:]}"

    def factor(self, expression: Index) -> str:
        if isinstance(expression, int) and abs(expression) >> 31:
            return literal(index.in_64_bits(expression), INDEX)
        text = outermost = self.sum(expression)
        while "(" in outermost:
            outermost = re.sub(r"\([^()]*\)", "", outermost)
        return text if re.fullmatch(r"[\w.]+", outermost) else f"({text})"

    def _term(self, atom: Atom, factor: int) -> str:
        return self._atom(atom) if factor == 1 else f"{self._atom(atom)} * {self.factor(factor)}"

    def _atom(self, atom: Atom) -> str:
        if atom in self.names or not isinstance(atom, Call):
            return self.names[atom]
        function, arguments = atom.function, atom.arguments
        if function == "*":
            return " * ".join(map(self.factor, arguments))
        if function in DIVISIONS and not at_most(1, arguments[1]):
            arguments = arguments[0], index.maximum(arguments[1], 1)
        if function in ("floordiv", "mod") and at_most(0, arguments[0]):
            return (" % " if function == "mod" else " / ").join(map(self.factor, arguments))
        text = self.sum(arguments[-1])
        for argument in reversed(arguments[:-1]):
            text = f"{_HELPERS[function]}({self.sum(argument)}, {text})"
        return text

    def condition(self, slack: Index, line_break: str = " ") -> str:
        """That the slack is 0 or more, as a comparison."""
        atom = index.sole_atom(slack)
        if isinstance(atom, Call) and atom.function in ("min", "max"):
            parts = self._all_of(atom.arguments) if atom.function == "min" else map(self.condition, atom.arguments)
            enclosed = [f"({part})" if "&&" in part or "||" in part else part for part in parts]
            return ((" &&" if atom.function == "min" else " ||") + line_break).join(enclosed)
        if isinstance(slack, int):
            return str(slack >= 0).lower()
        if isinstance(flag := index.sole_atom(slack + 1), Variable) and flag.type == I1:
            return self.names[flag]
        small = _subtracted(slack)
        if small == 0:
            return f"{self.sum(slack - slack.constant)} >= {self.sum(-slack.constant)}"
        if slack.constant == 0:
            return f"{self.sum(small)} <= {self.sum(slack + small)}"
        return f"{self.sum(small)} < {self.sum(slack + small + 1)}"

    def _all_of(self, slacks: Sequence[Index]) -> Iterator[str]:
        for position, slack in enumerate(slacks):
            if -slack in slacks[position + 1 :]:
                yield f"{self.sum(_subtracted(slack))} == {self.sum(slack + _subtracted(slack))}"
            elif -slack not in slacks[:position]:
                yield self.condition(slack)


def _subtracted(expression: Index) -> Index:
    return index.linear({atom: -factor for atom, factor in index.terms_of(expression).items() if factor < 0})
