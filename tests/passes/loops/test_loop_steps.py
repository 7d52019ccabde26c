"""Steps on loops, branches and functions: their values by the checker, and their nests by MLIR's."""

import itertools
import re

import numpy as np
import pytest
from sample_payloads import SUM, Function
from schedule_support import RUN_SCRIPT, TIDY, apply, details, outline, right
from support import mlir_each

import tilefuse_nb as tfn
from tilefuse_nb.analysis.symbol_table import choose_function

INDICES = "\n".join(f"%c{n} = arith.constant {n} : index" for n in (0, 1, 2, 4, 6, 8))
OUTER = "%outer = match attributes {outer} in %root;"
FORALL = '%loop = match ops{["scf.forall"]} in %root;'


def matmul(m="12", k="6"):
    return Function(a=f"{m}x{k}", b=f"{k}x8", c=f"{m}x8").named("mm", "matmul", "a b", "c").returning("mm")


def on_buffer(loops):
    body = """%v = memref.load %m[%i, %j] : memref<8x6xf32>
      %w = arith.mulf %v, %v : f32
      memref.store %w, %m[%i, %j] : memref<8x6xf32>"""
    return f"func.func @main(%m: memref<8x6xf32>) {{ {INDICES}\n {loops.replace('BODY', body)}\n return }}"


def summing(head, inner, term):
    """A number that depends on the order of the iterations."""
    kind = head.partition(".")[0]
    return f"""func.func @main(%n: index, %s: i32) -> i32 {{ {INDICES}
      %k1 = arith.constant 1 : i32
      %k7 = arith.constant 7 : i32
      %r = {head.replace("ARGS", "iter_args(%x = %s) -> (i32)")} {{
        %q = {inner.replace("ARGS", "iter_args(%y = %x) -> (i32)")} {{
          {term}
          %u = arith.muli %y, %k7 : i32
          %v = arith.addi %u, %t : i32
          {kind}.yield %v : i32
        }}
        {kind}.yield %q : i32
      }} {{outer}}
      return %r : i32
    }}"""


def guarded(predicate):
    return f"""func.func @main(%x: f32) -> f32 {{ {INDICES}
      %r = scf.for %i = %c0 to %c8 step %c2 iter_args(%a = %x) -> (f32) {{
        %is = arith.cmpi {predicate}, %i, %c6 : index
        %b = scf.if %is -> (f32) {{ %d = arith.addf %a, %a : f32 scf.yield %d : f32 }} else {{ scf.yield %a : f32 }}
        scf.yield %b : f32
      }}
      return %r : f32
    }}"""


def transfers(shape, between="%w = arith.mulf %v, %v : vector<4xf32>", second="%c4"):
    tensor = f"tensor<{shape}xf32>"
    return f"""func.func @main(%t: {tensor}, %n: index) -> {tensor} {{ {INDICES}
      %pad = arith.constant 1.0 : f32
      %r = scf.for %i = %c0 to %n step %c1 iter_args(%x = %t) -> ({tensor}) {{
        %v = vector.transfer_read %x[%c0], %pad : {tensor}, vector<4xf32>
        {between}
        %y = vector.transfer_write %w, %x[%c0] : vector<4xf32>, {tensor}
        %e = vector.transfer_read %y[{second}], %pad : {tensor}, vector<2xf32>
        %f = arith.negf %e : vector<2xf32>
        %z = vector.transfer_write %f, %y[{second}] : vector<2xf32>, {tensor}
        scf.yield %z : {tensor}
      }} {{outer}}
      return %r : {tensor}
    }}"""


FORS = "scf.for %i = %c0 to %c8 step %c1 { scf.for %j = %c0 to %c6 step %c2 { BODY } } {outer}"
TERM = "%p = affine.apply affine_map<(i, j) -> (i * 10 + j)>(%i, %j) %t = arith.index_cast %p : index to i32"
SCF = "scf.for %i = %c1 to %n step %c2 ARGS", "scf.for %j = %c2 to %n step %c1 ARGS", TERM
AFFINE = "affine.for %i = 0 to 7 ARGS", "affine.for %j = 0 to %n ARGS", TERM
I32 = "scf.for %i = %k1 to %k7 step %k1 ARGS : i32", "scf.for %j = %k1 to %k7 step %k1 ARGS : i32"
I32 += ("%t = arith.subi %i, %j : i32",)
OUTLINED = '%t, %l = tile_using_for $mm tile_sizes [4]; %f, %call = outline %l {func_name = "rows"}'
TWO_SUMS = Function(a="4x10x6", s="4").generic("out", "a", "s", "i, j, k -> i, j, k | i", SUM, "jk").returning("out")
CHUNKS = (
    "%sizes, %chunks = continuous_tile_sizes $mm {dimension = 0, target_size = 5} : (!transform.any_op) -> "
    "!transform.any_op; %parts = split $mm after %chunks {dimension = 0, multiway};"
    "foreach %parts, %sizes ZIP { ^bb0(%part, %size): tile_using_for %part tile_sizes [%size] }"
)
LIKE_MLIR = {
    "outline": (matmul("?"), OUTLINED),
    "outline twice": (matmul(), "%t, %l = tile_using_forall $mm tile_sizes [4]; %u, %k = tile_using_for %t [0, 0, 2];"
        'outline %k {func_name = "part"}; outline %l {func_name = "part"}'),
    "inline": (matmul(), OUTLINED + '; apply_registered_pass "inline" to %root; apply_cse to %root'),
    "symbol-dce": (matmul() + "func.func private @unused()", 'apply_registered_pass "symbol-dce" to %root'),
    "coalesce tiles": (matmul(), "%t, %i, %j, %k = tile_using_for $mm tile_sizes [5, 4, 3]; coalesce %i"),
    "coalesce": (summing(*SCF), OUTER + "coalesce %outer"),
    "coalesce affine": (
        on_buffer("affine.for %i = 0 to 8 { affine.for %j = 0 to 6 { BODY } } {outer}"),
        OUTER + "%one = coalesce %outer; unroll %one {factor = 5}",
    ),
    "coalesce i32": (summing(*I32), OUTER + "coalesce %outer"),
    "unroll affine": (summing(*AFFINE), OUTER + "unroll %outer {factor = 4}"),
    "unroll i32": (summing(*I32), OUTER + "unroll %outer {factor = 4}"),
    "jam": (on_buffer(FORS), OUTER + "unroll_and_jam %outer {factor = 4}"),
    "jam all": (on_buffer(FORS), OUTER + "unroll_and_jam %outer {factor = 9}"),
    "jam two kinds": (
        on_buffer("affine.for %i = 0 to 7 { scf.for %j = %c0 to %c6 step %c1 { BODY } } {outer}"),
        OUTER + "unroll_and_jam %outer {factor = 2}",
    ),
    "forall_to_for": (on_buffer("scf.forall (%i, %j) in (8, 6) { BODY }"), FORALL + "forall_to_for %loop"),
    "parallel": (
        on_buffer("scf.forall (%i, %j) = (1, 0) to (8, 6) step (2, 3) { BODY }"),
        FORALL + "%parallel = forall_to_parallel %loop; parallel_for_to_nested_fors %parallel",
    ),
    "promote": (matmul(), "%t, %l = tile_using_forall $mm num_threads [1, 1]; promote_if_one_iteration %l"),
    "branch": (guarded("sle"), "transform.scf.take_assumed_branch $b"),
    "else": (guarded("ugt"), "transform.scf.take_assumed_branch $b take_else_branch"),
    "transfers": (transfers("6"), OUTER + "hoist_loop_invariant_subsets %outer"),
    "chunks": (matmul("13"), CHUNKS.replace("ZIP", "")),
    "chunks of ?": (matmul("?"), CHUNKS.replace("ZIP", "with_zip_shortest")),
    "uncut reduction": (TWO_SUMS, "tile_reduction_using_for $out reduction_dims = [1, 2] by tile_sizes = [0, 5, 0]"),
}  # fmt: skip
BEYOND_MLIR = {
    "jam tiles": (
        matmul("14"),
        "%t, %i, %j, %k = tile_using_for $mm tile_sizes [2, 4, 3]; unroll_and_jam %i {factor = 2}",
        "for { for { for { matmul matmul } } } for { for { matmul } }",
    ),
    "jam carried tiles": (
        matmul(),
        "%t, %i, %j, %k = tile_using_for $mm tile_sizes [2, 4, 3]; hoist_loop_invariant_subsets %k;"
        "unroll_and_jam %i {factor = 3}",
        "for { for { for { matmul matmul matmul } } }",
    ),
    "jam a reduction": (
        matmul(),
        "%t, %k, %i = tile_using_for $mm [4, 0, 3] interchange = [2, 0, 1]; unroll_and_jam %k {factor = 2}",
        "for { matmul matmul }",
    ),
    "forall on tensors": (
        matmul("?"),
        "%t, %l = tile_using_forall $mm tile_sizes [5, 3]; %i, %j = forall_to_for %l",
        "for { for { matmul } }",
    ),
    "affine results": (summing(*AFFINE), OUTER + "%one = coalesce %outer; unroll %one {factor = 3}", ""),
    "ops between": (
        summing(*SCF)
        .replace("%q = ", "%between = arith.muli %i, %i : index\n%q = ")
        .replace("(%i, %j)", "(%between, %j)"),
        OUTER + "coalesce_nested %outer",
        "for { }",
    ),
}
REFUSED = {
    "a branch that is needed": (guarded("slt"), "transform.scf.take_assumed_branch $b", "always true"),
    "a stale iter_arg": (
        summing(*SCF).replace("muli %y", "muli %x"),
        OUTER + "coalesce %outer",
        "as it was before its first iteration",
    ),
}
FAILURES = {
    "a chain through the inner loop": (summing(*SCF), OUTER + "unroll_and_jam %outer {factor = 2}", "needs %x"),
    "one tile carried twice": (
        matmul(k="8"),
        "%t, %k, %i = tile_using_for $mm [4, 0, 4] interchange = [2, 0, 1]; %u, %l = tile_using_for %t [0, 0, 2];"
        "hoist_loop_invariant_subsets %l; unroll_and_jam %k {factor = 2}",
        "as the inner loops of the one before left it",
    ),
    "the program": (matmul(), 'outline %root {func_name = "f"}', "no meaning away"),
    "a triangle": (summing(SCF[0], SCF[1].replace("%n", "%i"), TERM), OUTER + "coalesce %outer", "no two loops"),
    "one loop": (matmul(), "%t, %l = tile_using_for $mm [4]; coalesce %l", "not just one more loop"),
    "outputs": (matmul(), "%t, %l = tile_using_forall $mm tile_sizes [4]; forall_to_parallel %l", "shared outputs"),
    "not a loop": (matmul(), "promote_if_one_iteration $mm", "not a loop"),
}


@pytest.fixture(scope="module")
def tidied():
    programs = {name: apply(*case) for name, case in LIKE_MLIR.items()}
    ours = mlir_each([str(program) for program in programs.values()], *TIDY)
    theirs = mlir_each([program.export() for program in programs.values()], *RUN_SCRIPT, *TIDY)
    return dict(zip(programs, zip(ours, theirs)))


@pytest.mark.parametrize("name", LIKE_MLIR)
def test_the_nest_is_mlirs(name, tidied):
    ours, theirs = tidied[name]
    assert (outline(ours), details(ours)) == (outline(theirs), details(theirs))
    assert [ours.count(op) for op in ("func.func", "call @", "affine.for")] == [
        theirs.count(op) for op in ("func.func", "call @", "affine.for")
    ]


@pytest.mark.parametrize("name", LIKE_MLIR)
def test_the_values_are_kept(name):
    right(*LIKE_MLIR[name])


@pytest.mark.parametrize("name", BEYOND_MLIR)
def test_what_mlir_cannot_do_is_right_and_is_not_exported(name):
    payload, script, nest = BEYOND_MLIR[name]
    program = right(payload, script)
    assert outline(program) == nest
    with pytest.raises(tfn.Error, match="cannot be exported"):
        program.export()


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_is_needed(name):
    payload, script, cause = REFUSED[name]
    with pytest.raises(tfn.Error, match=cause):
        apply(payload, script)
    assert tfn.check(tfn.parse(payload), apply(payload, script, force=True)).status == "differs"


@pytest.mark.parametrize("name", FAILURES)
def test_a_step_that_does_not_apply_says_why(name):
    payload, script, cause = FAILURES[name]
    with pytest.raises(tfn.Error, match=cause):
        apply(payload, script, force=True)


def test_two_empty_loops_coalesce_to_an_empty_one():
    assert apply(summing(*SCF), OUTER + "coalesce %outer").run(-9, 5) == 5


def test_a_forall_that_reads_other_tiles_still_sees_the_start():
    payload = """func.func @main(%t: tensor<4xf32>) -> tensor<4xf32> {
      %r = scf.forall (%i) in (4) shared_outs(%o = %t) -> (tensor<4xf32>) {
        %j = affine.apply affine_map<(i) -> (3 - i)>(%i)
        %e = tensor.extract_slice %o[%j] [1] [1] : tensor<4xf32> to tensor<1xf32>
        scf.forall.in_parallel {
          tensor.parallel_insert_slice %e into %o[%i] [1] [1] : tensor<1xf32> into tensor<4xf32>
        }
      }
      return %r : tensor<4xf32>
    }"""
    assert apply(payload, "forall_to_for $r").run(np.arange(4, dtype=np.float32)).tolist() == [3, 2, 1, 0]


MIXING = "%w = vector.shuffle %v, %v [3, 0, 1, 2] : vector<4xf32>, vector<4xf32>"


@pytest.mark.parametrize(
    ("payload", "left"),
    [
        (transfers("?"), 0),
        (transfers("6", MIXING), 0),
        (transfers("?", MIXING), 2),  # padding would be shuffled into the tensor
        (transfers("6", second="%c2"), 4),  # the two overlap
    ],
    ids=["lane by lane", "in bounds", "padding", "overlap"],
)
def test_transfers_leave_the_loop_where_that_keeps_the_values(payload, left):
    program = apply(payload, OUTER + "hoist_loop_invariant_subsets %outer")
    assert str(program).partition("scf.for")[2].partition("scf.yield")[0].count("vector.transfer") == left
    for size, trips in itertools.product([3, 5, 6] if "?" in payload else [6], [0, 3]):
        given = np.arange(2, 2 + size, dtype=np.float32)
        np.testing.assert_array_equal(program.run(given, trips), tfn.parse(payload).run(given, trips))


def test_inlining_leaves_recursion_and_drops_what_nothing_calls():
    payload = """
    func.func private @twice(%x: i32) -> i32 { %y = arith.addi %x, %x : i32 return %y : i32 }
    func.func private @again(%x: i32) -> i32 { %y = func.call @again(%x) : (i32) -> i32 return %y : i32 }
    func.func @loop(%x: i32) -> i32 { %y = func.call @again(%x) : (i32) -> i32 return %y : i32 }
    func.func @main(%x: i32) -> i32 { %y = func.call @twice(%x) : (i32) -> i32 return %y : i32 }"""
    program = apply(payload, 'apply_registered_pass "inline" to %root')
    assert (repr(program), program.run(21)) == ("<Program @again, @loop, @main>", 42)


def test_what_is_outlined_is_not_taken_for_the_function_to_run():
    program = apply(re.sub(r"@\w+", "@product", matmul(), count=1), OUTLINED)
    assert "@product" in program.summary() and choose_function(program._module, None).sym_name == "product"
