"""In a browser NumPy's own integers have 32 bits, and a view spans at most 2 GiB. Here neither would show."""

import ast
import sys
from pathlib import Path

import numpy as np
import pytest
from interpreter_support import function, run

import tilefuse_nb as tfn
from tilefuse_nb.interpreter import data, memory, slicing, tensor_rules

PACKAGE = Path(tfn.__file__).parent
# Where each takes its dtype, if not by name.
COUNTING = {"arange": 3, "indices": 1, "fromiter": 1}
CONVERTING = {"array": 1, "asarray": 1, "full": 2}
TYPED = {*COUNTING, *CONVERTING, "astype", "view", "dtype", "zeros", "ones", "empty", "sum", "prod", "cumsum", "iinfo"}
POSITIONS = {"argmax", "argmin", "argsort", "argwhere", "nonzero", "flatnonzero", "searchsorted", "count_nonzero"}
POSITIONS |= {"bincount", "unravel_index", "ravel_multi_index"}
UNSIZED = {"int", "np.int_", "np.uint", "np.long", "np.ulong", "'int'"}
GROWING = (ast.Mult, ast.LShift, ast.Pow)
# These only compare their small numbers, or make floats of them.
HARMLESS = {"np.arange(64)", "np.arange(100)", "np.arange(-8, 9)"}


def called(node):
    return node.func.attr if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) else None


def is_whole(node, names):
    """Whether it is plain to see that Python's integers are all there is in it."""
    match node:
        case ast.Constant(value):
            return type(value) is int
        case ast.Name(name):
            return name in names
        case ast.List(parts) | ast.Tuple(parts):
            return bool(parts) and all(is_whole(part, names) for part in parts)
        case ast.UnaryOp(_, part) | ast.ListComp(part):
            return is_whole(part, names)
        case ast.BinOp(left, operator, right):
            return not isinstance(operator, ast.Div) and is_whole(left, names) and is_whole(right, names)
        case ast.Call(callee):
            return ast.unparse(callee) in ("int", "len", "range", "math.prod")
        case ast.Attribute(_, name):
            return name in ("shape", "size", "strides")
    return False


def whole_names(scope):
    """The parameters that are annotated as integers, or as what may hold them."""
    kinds = {"int", "Sizes", "Bounds", "Sequence[int]", "list[int]", "range", "ArrayLike", "OpFoldResult"}
    parameters = (node for node in ast.walk(scope) if isinstance(node, ast.arg) and node.annotation)
    return {parameter.arg for parameter in parameters if ast.unparse(parameter.annotation) in kinds}


def is_position(node):
    while isinstance(node, ast.Subscript) or called(node) in ("reshape", "ravel"):
        node = node.value if isinstance(node, ast.Subscript) else node.func.value
    return called(node) in POSITIONS


def is_narrow(node, names):
    if isinstance(node, ast.BinOp):
        return isinstance(node.op, GROWING) and (is_position(node.left) or is_position(node.right))
    if not (name := called(node)):
        return False
    options = {option.arg: option.value for option in node.keywords}
    types = [*(node.args if name in TYPED else ()), *filter(None, [options.get("dtype")])]
    if UNSIZED.intersection(map(ast.unparse, types)):
        return True
    place = (COUNTING | CONVERTING).get(name)
    if ast.unparse(node.func.value) != "np" or not place or "dtype" in options or len(node.args) > place:
        return False
    return name in COUNTING or is_whole(node.args[place - 1], names)


def narrow_integers(text):
    tree = ast.parse(text)
    scopes = [(node, whole_names(node)) for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    found = {node for scope, names in [(tree, ()), *scopes] for node in ast.walk(scope) if is_narrow(node, names)}
    return sorted((node.lineno, ast.unparse(node)) for node in found)


@pytest.mark.parametrize(
    ("narrow", "wide"),
    [
        ("np.arange(a, b, 2)", "np.arange(a, b, 2, dtype=np.int64)"),
        ("np.indices(shape, sparse=True)", "np.indices(shape, np.intp, sparse=True)"),
        ("np.zeros(shape, int)", "np.zeros(shape, np.int64)"),
        ("mask.sum(dtype=int)", "mask.sum(dtype=np.int64)"),
        ("x.astype(int)", "x.astype(np.int64)"),
        ("np.array([0, -len(x)])", "np.array([0, -len(x) / 2])"),
        ("np.full(shape, 1)", "np.full(shape, 1, np.int64)"),
        ("def f(n: int): np.asarray(n + 1)", "def f(n: Array): np.asarray(n + 1)"),
        ("n * np.searchsorted(a, b).reshape(-1)", "n * np.searchsorted(a, b).astype(np.int64).reshape(-1)"),
    ],
)
def test_the_search_tells_narrow_from_wide(narrow, wide):
    assert narrow_integers(narrow) and not narrow_integers(wide)


def test_each_array_of_integers_says_how_wide_it_is():
    """`np.int64` for a number to compute with, and `np.intp` for a mere subscript."""
    texts = {path.relative_to(PACKAGE): path.read_text(encoding="utf-8") for path in PACKAGE.rglob("*.py")}
    found = [(path, *place) for path, text in texts.items() if "numpy" in text for place in narrow_integers(text)]
    assert not [f"{path}:{line}: {code}" for path, line, code in found if code not in HARMLESS]
    assert {code for *_, code in found} == HARMLESS


SCATTERED = function(
    "%x: <6x8xi32>",
    """%r = scf.forall (%i) in (4) shared_outs(%all = %x) -> (<6x8xi32>) {
      %at = affine.apply @(i) -> ((i * 3 mod 4) * 2)@(%i)
      %tile = tensor.extract_slice %x[0, %i] [3, 2] [2, 4] : <6x8xi32> to <3x2xi32>
      scf.forall.in_parallel {
        tensor.parallel_insert_slice %tile into %all[1, %at] [3, 2] [2, 1] : <3x2xi32> into <6x8xi32>
      }
    }""",
    "%r : <6x8xi32>",
)


@pytest.mark.parametrize("script", ["", "one_shot_bufferize %root"], ids=["of a tensor", "of a buffer"])
def test_tiles_are_found_without_a_view_of_all_windows(script, monkeypatch):
    def strided(array, shape, strides):
        assert len(shape) <= 3 and shape[0] < array.size, "a view of all windows"
        return data.strided(array, shape, strides)

    for module in (memory, slicing):
        monkeypatch.setattr(module, "LARGEST_VIEW", 0)
        monkeypatch.setattr(module, "strided", strided)
    x = np.arange(48, dtype=np.int32).reshape(6, 8)
    wanted = x.copy()
    for i, at in enumerate((0, 6, 4, 2)):
        wanted[1::2, at : at + 2] = x[::2, i::4]
    program = tfn.parse(SCATTERED)
    np.testing.assert_array_equal((program.transform(script) if script else program).run(x), wanted)


def test_an_array_past_the_largest_view_is_refused(monkeypatch):
    monkeypatch.setattr(data, "LARGEST_VIEW", 2**31 - 1)
    monkeypatch.setattr(tensor_rules, "over_tensor", lambda *_: np.broadcast_to(0.0, (2**31, 2**31)))
    with pytest.raises(tfn.Error, match="only 32 bits"):
        run(function("%x: f32", "%r = tensor.splat %x : <4xf32>", "%r : <4xf32>"), [1.0])


def test_only_bf16_needs_ml_dtypes(monkeypatch):
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    data.dtype_of.cache_clear()
    text = function("%x: f32", "%y = arith.truncf %x : f32 to SHORT\n%r = arith.extf %y : SHORT to f32", "%r : f32")
    assert run(text.replace("SHORT", "f16"), [1.5]) == [1.5]
    with pytest.raises(data.CannotRun, match="needs the package ml_dtypes"):
        run(text.replace("SHORT", "bf16"), [1.5])
