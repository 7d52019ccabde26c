"""Each line of a summary says what its op computes."""

import re
from pathlib import Path

import numpy as np
import pytest
from dump_samples import MATMUL

import tilefuse_nb as tfn

V = "tensor<4xf32>"


def formulas(program):
    return [re.split(r"\s{2,}", line)[-1] for line in program.summary().splitlines()[1:]]


def elementwise(body):
    return tfn.parse(f"""func.func @main(%a: {V}, %b: {V}) -> {V} {{
      %r = linalg.map ins(%a, %b : {V}, {V}) outs(%a : {V}) (%x: f32, %y: f32, %out: f32) {{
        {body}
        linalg.yield %z : f32
      }}
      return %r : {V}
    }}""")


def test_a_matmul():
    assert repr(tfn.parse(MATMUL).summary()).splitlines() == [
        "@main(%a: 8x12xf32, %b: 12x6xf32)",
        "  linalg.fill    8x6xf32  %init[i, j] = 0",
        "  linalg.matmul  8x6xf32  %c[m, n] = %init[m, n] + sum_k(%a[m, k] * %b[k, n])",
        "                          return %c",
    ]


@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("mlp", "%8[i, j] = %7[i, j] + %b1[j]"),
        ("mlp", "%9[i, j] = %8[i, j] > 0 ? %8[i, j] : 0"),
        ("attention", "%transposed[i, j, k] = %k[i, k, j]"),
        ("attention", "%17[i, j, 0] = %16[i, j, 0] + sum_k(%14[i, j, k])"),
        ("conv_block", "%padded[i, j, k, l] = %image[i, j, k - 1, l - 1], or 0 outside it"),
        ("conv_block", "%9[n, c, h, w] = max(%7[n, c, h, w], max_kh,kw(%5[n, c, h * 2 + kh, w * 2 + kw]))"),
        ("embedding", "%7[i, j, k, l] = %table[index(%expanded[i, j, k]), l]"),
        ("quantized_matmul", "%8[i, j] = i8(min(max(roundeven(%6[i, j] / 2) + 2, -128), 127))"),
    ],
)
def test_ops_of_the_examples(name, formula):
    assert formula in formulas(tfn.example(name))


def test_a_gather_with_gelu_fits_on_a_screen():
    model = tfn.example("embedding")
    lines = model.summary().splitlines()
    assert len(str(model).splitlines()) > 90 and len(lines) <= 24 and max(map(len, lines)) <= 100


def test_each_name_matches_its_op():
    model = tfn.example("attention")
    rows = re.findall(r"(?m)^  (\w+\.\w+) .*?  (%\w+)", model.summary())
    steps = model.transform("\n".join(f'%h = match value "{name}" in %root' for _, name in rows)).steps
    assert len(rows) == 15 and [step.handles["%h"] for step in steps] == [(f"{op} {name}",) for op, name in rows]


@pytest.mark.parametrize("seed", range(20))
def test_python_gets_the_same_values_from_a_formula(seed):
    random, names, body = np.random.default_rng(seed), ["%x", "%y"], []
    for name in ("%p", "%q", "%s", "%t", "%z"):
        op, operands = random.choice(["addf", "subf", "mulf", "divf", "negf"]), [names[-1], random.choice(names[:-1])]
        body.append(f"{name} = arith.{op} {', '.join(random.permutation(operands[: 1 if op == 'negf' else 2]))} : f32")
        names.append(name)
    program, (a, b) = elementwise("\n".join(body)), random.uniform(1, 2, (2, 4)).astype("f")
    formula, _, named = formulas(program)[0].replace("%", "").partition(" where ")
    scope = {"a": a, "b": b, "i": slice(None), "r": np.empty(4, "f")}
    with np.errstate(all="ignore"):
        exec("; ".join([*filter(None, named.split(", ")), formula]), scope)
    np.testing.assert_allclose(scope["r"], program.run(a, b), rtol=1e-5)


def test_a_body_that_doubles_at_every_op_stays_one_short_line():
    body = [f"%v{n + 1} = arith.mulf %v{n}, %v{n} : f32" for n in range(200)]
    program = elementwise("\n".join(["%v0 = arith.addf %x, %y : f32", *body, "%z = arith.negf %v200 : f32"]))
    assert formulas(program)[0].startswith("%r[i] = -(t200 * t200) where t1 = %a[i] + %b[i], t2 = t1 * t1")
    assert len(program.summary()) < 1000


def test_loops_and_slices():
    tiled = tfn.parse(MATMUL).transform('%c = match value "%c" in %root\ntile_using_for %c tile_sizes [0, 0, 5]')
    text = tiled.summary()
    assert "for %k in 0:12:5 with " in text and "= %a[:, %k:+min(5, 12 - %k)]" in text


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parents[1].glob("ir/programs/*.mlir")), ids=lambda path: path.stem
)
def test_every_kind_of_op_has_its_line(path):
    for part in path.read_text().split("// -----"):
        program = tfn.parse(part)
        text, printed = program.summary(), str(program)
        assert text.startswith("@") or "return" not in printed
        for name in ("linalg.generic", "scf.forall", "tensor.pad", "tensor.expand_shape", "linalg.pack"):
            assert text.count(f"  {name} ") == printed.count(f" {name} ")
