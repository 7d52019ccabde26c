"""Steps, rewrites and ops that a user defines."""

import numpy as np
import pytest
from support import mlir_opt

import tilefuse_nb as tfn
from tilefuse_nb.ir import new_context

ext = tfn.extending
PROGRAM = """func.func @f(%x: tensor<?xf32>, %y: tensor<?xf32>, %other: tensor<3xf32>) -> tensor<?xf32> {
  %a = linalg.negf ins(%x : tensor<?xf32>) outs(%y : tensor<?xf32>) -> tensor<?xf32>
  %b = linalg.abs ins(%a : tensor<?xf32>) outs(%y : tensor<?xf32>) -> tensor<?xf32>
  return %b : tensor<?xf32>
}"""
MATCH = '%a = match value "%a" in %root\n%b = match value "%b" in %root\n'
X = np.array([1, -2, 3, -4, 5], np.float32)


def result_of(program):
    return program.run(X, X, X[:3])


def define_swap(op_name):
    @ext.transform()
    def swap(edit, op):
        source, output = op.operands
        text = f"%r = {op_name} ins(%in : {source.type}) outs(%out : {output.type}) -> {output.type}"
        edit.replace(op, edit.insert(text, **{"in": source, "out": output}))


def test_a_new_definition_replaces_the_old_and_older_programs_keep_theirs():
    program, script = tfn.parse(PROGRAM), MATCH + "swap %b\napply_cse to %root"
    define_swap("linalg.square")
    first = program.transform(script)
    define_swap("linalg.negf")
    assert np.array_equal(result_of(program.transform(script)), X)
    assert np.array_equal(result_of(first.steps[2].program), X * X)  # replayed only now


def test_a_step_and_a_rewrite_replace_each_other_and_end_with_their_context():
    program = tfn.parse(PROGRAM)
    with new_context():
        define_swap("linalg.square")

        @ext.rewrite("linalg.negf")
        def swap(edit, op):
            edit.replace(op, op.operands[:1])

        made = program.transform("apply_patterns to %root { swap }\napply_cse to %root")
        define_swap("linalg.square")
        with pytest.raises(tfn.Error, match="expected"):
            program.transform("apply_patterns to %root { swap }")
    with pytest.raises(tfn.Error, match="`swap` is not supported"):
        program.transform(MATCH + "swap %b")
    assert "linalg.negf" not in str(made.steps[0].program)


def test_a_sequential_tiling_of_a_dynamic_op_is_mlir_and_is_right():
    @ext.transform(consumes=["op"])
    def strips(edit, op, *, sizes: list):
        (extent,), (size,) = op.domain, sizes
        loop = edit.for_loop(extent, size, name="strip")
        box = [(loop.variables[0], ext.minimum(size, extent - loop.variables[0]))]
        carried = edit.carry(loop, edit.destinations(op)[0])
        tile, (result,) = edit.tile(op, box, outputs=[edit.extract(carried, box)])
        edit.write(result, carried, box)
        edit.replace(op, loop.results)
        return tile, loop

    script = MATCH + "%tile, %loop = strips %b {sizes = [2]}\nfuse_into_containing_op %a into %loop\n"
    tiled = tfn.parse(PROGRAM).transform(script)
    assert np.array_equal(result_of(tiled), abs(X))
    assert tiled.steps[2].consumed == ("%b",)
    assert tiled.steps[2].handles["%loop"] == ("scf.for %b",)
    assert "scf.for" in mlir_opt(str(tiled))
    with pytest.raises(tfn.Error, match="`strips` at <script>, line 3, consumed it"):
        tiled.transform("generalize %b")
    with pytest.raises(tfn.Error, match="mlir-opt lacks your `strips`"):
        tiled.export()


def test_a_step_can_return_what_run_returns():
    @ext.transform(consumes=["op"])
    def in_pairs(edit, op):
        return edit.run("%tile, %loop = tile_using_for %op tile_sizes [2]", op=op)

    handles = tfn.parse(PROGRAM).transform(MATCH + "%tile, %loop = in_pairs %a").steps[-1].handles
    assert handles["%loop"][0].startswith("scf.for") and handles["%tile"][0].startswith("linalg.")


def test_refuse_yields_to_force_and_fail_to_suppress():
    @ext.transform()
    def wary(edit, op, *, applies=True, edits=False):
        if edits:
            edit.forall(2)
        if not applies:
            edit.fail("not here")
        edit.refuse("it would be wrong", "Do not.")

    program = tfn.parse(PROGRAM)
    with pytest.raises(tfn.Error, match="3:1: error: it would be wrong"):
        program.transform(MATCH + "wary %a")
    assert "forced: it would be wrong" in str(program.transform(MATCH + "wary %a", force=True).notes[0])
    suppressed = MATCH + "sequence %a failures(suppress) { ^bb0(%op): wary %op {applies = false, edits = EDITS} }"
    assert "suppressed: not here" in str(program.transform(suppressed.replace("EDITS", "false")).notes[0])
    with pytest.raises(tfn.Error, match="error: not here"):
        program.transform(suppressed.replace("EDITS", "true"))


def test_an_endless_rewrite_is_refused_at_its_limit_and_force_keeps_its_rounds():
    @ext.rewrite("linalg.abs", limit=3)
    def renew(edit, op):
        edit.replace(op, edit.tile(op, [(0, extent) for extent in op.domain])[1])

    program, script = tfn.parse(PROGRAM), "apply_patterns to %root { renew }"
    with pytest.raises(tfn.Error, match="1:1: error: `renew` has applied 3 times"):
        program.transform(script)
    rounds = program.transform(script, force=True).steps[0].rewrites
    assert [result_of(round.program).tolist() for round in rounds] == [[1, 2, 3, 4, 5]] * 3


def test_an_erased_op_is_an_error_that_quotes_the_users_line():
    @ext.transform(consumes=["ops"])
    def drop(edit, ops: list, *, once=False):
        for op in dict.fromkeys(ops) if once else ops:
            edit.replace(op, op.operands[:1])

    program, script = tfn.parse(PROGRAM), MATCH + "%twice = merge_handles %b, %b\ndrop %twice"
    with pytest.raises(tfn.Error, match=r"4:1: error: linalg.abs %b is no longer in the program") as caught:
        program.transform(script)
    assert "In `drop`" in caught.value.hint
    assert "op.operands[:1]" in caught.value.hint
    assert np.array_equal(result_of(program.transform(script + " {once}")), -X)


def in_a_loop(edit, a):
    edit.forall(2)
    return edit.extract(a.operands[0], [(0, 1)])


MISTAKES = {
    "left invalid IR: linalg.abs %b uses %b, which cannot be seen": lambda edit, a, b: edit.replace(a, b.results),
    "left invalid IR: .* uses %.*, which cannot be seen": lambda edit, a, b: edit.replace(a, [in_a_loop(edit, a)]),
    "left invalid IR: .*return": lambda edit, a, b: edit.erase(b.results[0].users[0]),
    "left invalid IR: scf.for needs a positive step": lambda edit, a, b: edit.for_loop(4, 0),
    "cannot be erased, because linalg.abs %b uses it": lambda edit, a, b: edit.erase(a),
    "%b cannot be seen from just before linalg.negf %a": lambda edit, a, b: edit.extract(b.results[0], [(0, 1)]),
    "has 2 dimensions, but %x has 1": lambda edit, a, b: edit.extract(a.operands[0], [(0, 1), (0, 1)]),
    "expected a box": lambda edit, a, b: edit.extract(a.operands[0], [0, 1]),
    "expected an integer or an index expression, not 2.5": lambda edit, a, b: edit.forall(5 / 2),
    "expected a value, not linalg.negf %a": lambda edit, a, b: edit.extract(a, [(0, 1)]),
    "needs a list of as many values": lambda edit, a, b: edit.replace(b, a.results[0]),
    "no loop carries %y": lambda edit, a, b: edit.write(*a.operands, [(0, 1)]),
    "expected scf.for or scf.forall": lambda edit, a, b: a.variables,
    "no number 1 among the results": lambda edit, a, b: a.result_box(1, [(0, 1)]),
    "there is no place for new ops": lambda edit, a, b: (edit.before(a.parent), edit.forall(2)),
    "returned no handle: expected an op, not 3": lambda edit, a, b: 3,
    "`arith.adf` is not a supported op": lambda edit, a, b: edit.insert("%r = arith.adf %x, %x : f32"),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_in_the_users_code_is_an_error_that_says_what(message):
    @ext.transform()
    def faulty(edit, a, b):
        return MISTAKES[message](edit, a, b)

    with pytest.raises(tfn.Error, match=message):
        tfn.parse(PROGRAM).transform(MATCH + "faulty %a, %b")


def test_a_python_exception_keeps_its_traceback_and_names_the_line():
    @ext.transform()
    def divides(edit, op):
        return 1 // 0

    with pytest.raises(ZeroDivisionError) as caught:
        tfn.parse(PROGRAM).transform(MATCH + "divides %a")
    assert caught.value.__notes__ == ["in `divides`, run by <script>:3:1"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("sized %a", "needs the option `size`"),
        ('sized %a {size = "big"}', "`size` must be a Python int"),
        ("%both = merge_handles %a, %b\nsized %both {size = 1}", "must hold one op, but holds 2"),
        ("%r = sized %a {size = 1}", "returns 0 handles, not 1"),
        ("sizd %a", "Did you mean `sized`"),
    ],
)
def test_a_wrong_call_is_an_error(line, message):
    @ext.transform()
    def sized(edit, op, *, size: int):
        pass

    with pytest.raises(tfn.Error, match=message):
        tfn.parse(PROGRAM).transform(MATCH + line)


@pytest.mark.parametrize("name", ["fuse", "tile_using_for", "canonicalization", "tile"])
def test_a_built_in_step_cannot_be_replaced(name):
    def step(edit, op):
        pass

    step.__name__ = name
    for decorator in (ext.transform(), ext.rewrite("linalg.abs")):
        with pytest.raises(tfn.Error, match="is built in"):
            decorator(step)


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda: ext.transform(print), "list of parameter names"),
        (lambda: ext.transform()(lambda edit: 0), "must take the editor"),
        (lambda: ext.transform()(lambda edit, op: 0), "cannot be written in a script"),
        (lambda: ext.transform(consumes=["opp"])(lambda edit, op: 0), "no handle `opp`"),
        (lambda: ext.rewrite("linalg.matmull")(lambda edit, op: 0), "Did you mean `linalg.matmul`"),
        (lambda: ext.structured_op("linalg.matmul", "[i] -> [i]"), "built in"),
        (lambda: ext.structured_op("mine", "[i] -> [i]"), "dialect of your own"),
        (lambda: ext.structured_op("my.op", "ij,jk->ik"), "cannot read the subscripts"),
        (lambda: ext.structured_op("my.op", "[i * j] -> [i, j]"), "not affine"),
        (lambda: ext.structured_op("my.op", "[i] -> [i]")(lambda x: x), "takes 1 element, for 2 operands"),
    ],
)
def test_a_wrong_definition_is_an_error(define, message):
    with pytest.raises(tfn.Error, match=message):
        define()


def windowed(image="11xf16", element="f32"):
    out = f"tensor<5x{element}>"
    return tfn.parse(f"""func.func @f(%x: tensor<{image}>, %w: tensor<3x{element}>, %o: {out}) -> {out} {{
      %r = my.dilate ins(%x, %w : tensor<{image}>, tensor<3x{element}>) outs(%o : {out}) -> {out}
      return %r : {out}
    }}""")


def dilate(x, w, out):
    return np.maximum(out, 1 - 2 * x * -w)


@pytest.mark.parametrize(("image", "element", "dtype"), [("11xf16", "f32", np.float16), ("11xi8", "i32", np.int8)])
def test_a_structured_op_tiles_exports_and_computes_what_its_function_does(image, element, dtype):
    ext.structured_op("my.dilate", "[2 * i + k], [k] -> [i]")(dilate)
    tiled = windowed(image, element).transform(
        '%r = match ops{["my.dilate"]} in %root\ntile_using_for %r tile_sizes [2]'
    )
    x, w = (
        (np.arange(11) * 7 % 11).astype(dtype),
        np.array([3, -1, 2], element.replace("i", "int").replace("f", "float")),
    )
    out = np.zeros(5, w.dtype)
    assert np.array_equal(tiled.run(x, w, out), np.max([dilate(x[k : k + 9 : 2], w[k], out) for k in range(3)], axis=0))
    assert tiled.steps[0].handles["%r"] == ("my.dilate %r",)
    assert "scf.for" in mlir_opt(tiled.export(), "--transform-interpreter")


def test_a_structured_op_is_counted_under_its_name_and_can_be_replaced():
    ext.structured_op("my.dilate", "[2 * i + k], [k] -> [i]")(dilate)
    first = windowed()
    ext.structured_op("my.dilate", "[2 * i + k], [k] -> [i]")(lambda x, w, out: out + x * w)
    arguments = np.full(11, 2, np.float16), np.ones(3, np.float32), np.zeros(5, np.float32)
    assert [program.run(*arguments)[0] for program in (first, windowed())] == [5, 6]
    assert tfn.cost(first).ops[0].op == "my.dilate"


@pytest.mark.parametrize(
    ("body", "image", "message"),
    [
        (lambda x, w, out: max(x, out), "11xf32", "2:12: error: my.dilate cannot compare elements"),
        (lambda x, w, out: np.sin(x), "11xf32", "cannot use numpy.sin"),
        (lambda x, w, out: float(x), "11xf32", "cannot turn an element into a Python number"),
        (lambda x, w, out: None, "11xf32", "its body gives it None"),
        (lambda x, w, out: (x, w), "11xf32", "has 1 output, but .* returns 2"),
        (dilate, "10xf32", "my.dilate reaches index 10"),
        (dilate, "11x2xf32", "my.dilate indexes %x with 1 subscript"),
    ],
)
def test_a_wrong_body_or_shape_is_an_error_at_the_op(body, image, message):
    ext.structured_op("my.dilate", "[2 * i + k], [k] -> [i]")(body)
    with pytest.raises(tfn.Error, match=message):
        windowed(image)


OPEN_ROWS = """func.func @f(%x: tensor<?xf32>) -> tensor<?xf32> {
  %y = linalg.negf ins(%x : tensor<?xf32>) outs(%x : tensor<?xf32>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}"""


@pytest.mark.parametrize(
    "misuse", [lambda n: min(4, n), lambda n: max(n, n - 1), lambda n: n >= 0, lambda n: n / 2, range, np.sqrt]
)
def test_an_index_taken_for_a_number_points_to_what_works(misuse):
    @ext.transform()
    def mine(edit, op):
        misuse(op.domain[0])

    with pytest.raises(tfn.Error, match=r"(?s)<script>:2:1: .*`ext.minimum`.*, line \d+: "):
        tfn.parse(OPEN_ROWS).transform('%y = match value "%y" in %root\nmine %y')


def test_equal_boxes_are_one_key():
    boxes = set()

    @ext.transform()
    def collect(edit, loop):
        boxes.update(op.box for op in loop.find("tensor.extract_slice", "tensor.parallel_insert_slice"))

    script = '%y = match value "%y" in %root\n%tile, %loop = tile_using_forall %y tile_sizes [4]\ncollect %loop'
    tfn.parse(OPEN_ROWS).transform(script)
    assert len(boxes) == 1
