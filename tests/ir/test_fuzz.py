"""Whatever the text, reading and printing it raises nothing but our own error."""

import contextlib
import random
import re

import pytest
from ir_support import GENERIC, programs, read, read_short_script
from support import mlir_each
from test_spellings import PAYLOADS, SCRIPTS, WITH_PDL, function, script

from tilefuse_nb.errors import Error, Source
from tilefuse_nb.ir import current_context
from tilefuse_nb.ir.text.printer import print_op
from tilefuse_nb.ir.text.syntax import parse_pieces

WORD = re.compile(r'\s+|[%@#!^]?[A-Za-z_][\w.]*|%\d+|"[^"\n]*"|\d+|.', re.S)
ODD = [
    "-1",
    "0",
    "9" * 30,
    "1.5",
    "[]",
    "{}",
    "()",
    "[[0]]",
    "{a}",
    '""',
    "?",
    "true",
    "unit",
    "@a::@b",
    "é",
    "٣",
    "\0",
]


def kind_of(word):
    return "number" if word.isdigit() else "word" if word[0].isalpha() else word[0]


def mutate(text, others, random):
    """Most changes keep the brackets whole, so that they get past the grammar."""
    words = WORD.findall(text)
    at = random.choice([n for n, word in enumerate(words) if not word.isspace()] or [0])
    end = at + 1
    if words[at] in "([{<":  # take the whole group
        depth = 1
        while depth and end < len(words):
            depth += (words[end] in "([{<") - (words[end] in ")]}>" and words[end - 1] != "-")
            end += 1
    pool = WORD.findall(random.choice([text, random.choice(others)]))
    alike = [word for word in pool if kind_of(word) == kind_of(words[at])] or pool
    match random.randrange(8):
        case 0:
            del words[at:end]
        case 1:
            del words[at : at + random.randrange(1, 8)]
        case 2:
            words[at:at] = [*words[at:end], random.choice([", ", " "])]
        case 3:
            words[at:end] = [random.choice(ODD)]
        case 4:
            words[at + 1 : end - 1] = []
        case 5:
            lines = text.splitlines(keepends=True)
            lines.insert(random.randrange(len(lines)), lines.pop(random.randrange(len(lines))))
            return "".join(lines)
        case _:
            words[at] = random.choice(alike)
    return "".join(words) or text


def mutants(seeds, number, seed=0):
    generator = random.Random(seed)
    for _ in range(number):
        text = generator.choice(seeds)
        for _ in range(generator.choice([1, 1, 2, 3])):
            text = mutate(text, seeds, generator)
        yield text


def payloads():
    return [*programs("programs").values(), *map(function, PAYLOADS)]


def long_scripts():
    return [*programs("scripts").values(), WITH_PDL]


def short_scripts():
    return [script(body) for body in (*SCRIPTS, *SCRIPTS.values())]


def generic_payloads():
    return mlir_each(list(programs("programs").values()), *GENERIC)


@pytest.mark.parametrize(
    ("seeds", "reader"),
    [(payloads, read), (generic_payloads, read), (long_scripts, read), (short_scripts, read_short_script)],
)
def test_a_mutant_is_read_or_refused_and_never_crashes(seeds, reader):
    for text in mutants(seeds(), 700):
        with contextlib.suppress(Error):
            print_op(reader(text))


def within(body):
    return f"func.func @f(%n: index, %c: i1) {{\n{body}\nreturn }}"


def applying(expression):
    return within(f"%r = affine.apply affine_map<()[s] -> ({expression})>()[%n]")


MANY = 20_000  # enough that quadratic work would not go unnoticed
REFUSED = {
    "deep regions": (within("scf.if %c {" * MANY + "}" * MANY), "limit"),
    "deep lists": ("#a = " + "[" * MANY + "]" * MANY, "limit"),
    "deep old sequences": ("transform.sequence { ^bb0(%h: !pdl.operation): " * 40 + "oops" + "}" * 40, "expected|oops"),
    "deep aliases": ("#a0 = 1\n" + "".join(f"#a{n + 1} = [#a{n}]\n" for n in range(2_000)), "limit"),
    "doubling aliases": ("#a0 = 1\n" + "".join(f"#a{n + 1} = [#a{n}, #a{n}]\n" for n in range(40)), "limit"),
    "doubling types": ("!t0 = f32\n" + "".join(f"!t{n + 1} = tuple<!t{n}, !t{n}>\n" for n in range(60)), "limit"),
    "deep divisions": (applying("s" + " mod s" * 600), "limit"),
    "doubling products": (applying("(" * 40 + "s" + " mod s + 1) * (s + 1)" * 40), "limit"),
    "huge factors": (applying("s" + " * 999999999999999999" * 150), "does not fit"),
    "huge number": (within(f"%r = arith.constant {'9' * MANY} : i64"), "expected a number"),
    "huge rank": (f"!t = tensor<{'1x' * MANY}f32>", "limit"),
    "huge shape": (f"#a = dense<[[]]> : tensor<{10**17}x0xf32>", "shape"),
    "huge result count": ("%r:9999 = transform.print", "limit"),
    "unclosed angles": ("a<" * MANY, "not a supported op"),
    "unclosed locations": ("loc(" * MANY, "never closed"),
    "unclosed strings": ('"\\' * MANY * 5, "never closed"),
    "spaces in a type": (f"!t = tensor<4x,{' ' * MANY * 5}a b>", "element type"),
    "misspelt among many": (
        within("".join(f"%v{n} = arith.constant 0\n" for n in range(5_000)) + "scf.if %w {}"),
        "%w",
    ),
}
ACCEPTED = {
    "many operands": within(f"%r = tensor.from_elements {', '.join(['%n'] * MANY)} : tensor<{MANY}xindex>"),
    "many calls": "".join(f"func.func @f{n}() {{ call @f2999() : () -> () return }}\n" for n in range(3_000)),
    "wide integers": within(f"%r = arith.constant dense<{[1] * 5_000}> : tensor<5000xi9999999>"),
    "deep parentheses": applying("(" * 1_500 + "s" + ")" * 1_500),
    "deep but allowed": within("scf.for %i{} = %n to %n step %n {{".join([""] * 46).format(*range(45)) + "}" * 45),
}


@pytest.mark.parametrize("name", REFUSED)
def test_extreme_text_is_refused(name):
    text, cause = REFUSED[name]
    with pytest.raises(Error) as caught:
        read(text)
    assert re.search(cause, caught.value.message)


@pytest.mark.parametrize("name", ["deep regions", "deep lists"])
def test_deep_text_is_refused_before_it_is_nested(name):
    """A browser's stack has no room to free it again."""
    with pytest.raises(Error, match="nest deeper"):
        parse_pieces(Source(REFUSED[name][0], name), current_context())


@pytest.mark.parametrize("name", ACCEPTED)
def test_large_text_is_read(name):
    assert print_op(read(ACCEPTED[name]))
