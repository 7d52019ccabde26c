"""Functions of one op, whose operands are the arguments."""

import re

from tilefuse_nb.ir.dialects.named_ops import NAMED_OPS


def type_of(text, container="tensor"):
    """`4x?` is a tensor of f32, `4xi8` one of i8, and `i8` a scalar. Anything with a bracket stays as it is."""
    if "<" in text or re.fullmatch(r"[if]\d+|index", text):
        return text
    return f"{container}<{text if re.search('[if]', text) else text + 'xf32'}>"


def function(arguments, lines, result=""):
    """The arguments are %a, %b and so on, and it returns %r."""
    parameters = ", ".join(f"%{name}: {type_of(type)}" for name, type in zip("abcdefg", arguments.split()))
    returned = f"%r : {type_of(result)}" if result else ""
    return f"func.func @main({parameters}) -> ({result and type_of(result)}) {{\n{lines}\nreturn {returned}\n}}"


def one_op(op, operands, after="", container="tensor", body=""):
    """The last operand is the output."""
    *ins, out = types = [type_of(text, container) for text in operands.split()]
    names = [f"%{name}" for name in "abcdefg"[: len(types)]]
    inputs = f"ins({', '.join(names[:-1])} : {', '.join(ins)})" if ins else ""
    line = f"linalg.{op} {inputs} outs({names[-1]} : {out}) {after} {body}"
    if container == "memref":
        return function(" ".join(types), line)
    return function(" ".join(types), f"%r = {line}" + f" -> {out}" * (not after), out)


def generic(maps, operands, body, container="tensor"):
    """`maps` is as in einsum, `ik,kj->ij`. The elements are %x, %y, %z and %out; the last line's result is yielded."""
    rows, loops = re.split(",|->", maps.removeprefix("->")), sorted(set(re.findall(r"\w", maps)))
    spelt = ", ".join(f"affine_map<({', '.join(loops)}) -> ({', '.join(row)})>" for row in rows)
    kinds = ", ".join('"parallel"' if loop in rows[-1] else '"reduction"' for loop in loops)
    elements = [re.search(r"[if]\d+|index", type_of(text))[0] for text in operands.split()]
    names = [*"xyz"[: len(rows) - 1], "out"]
    *lines, last = body.split(";")
    ending = (
        f"linalg.yield {last}"
        if re.fullmatch(r" *%\w+", last)
        else f"%new = {last} : {elements[-1]}\nlinalg.yield %new"
    )
    arguments = ", ".join(f"%{name}: {element}" for name, element in zip(names, elements))
    region = "\n".join([f"{{ ^bb0({arguments}):", *lines, f"{ending} : {elements[-1]} }}"])
    return one_op(f"generic {{indexing_maps = [{spelt}], iterator_types = [{kinds}]}}", operands, "", container, region)


def windowed(name, sizes, strides=(), dilations=(), spare=0, element="f32", container="tensor", hidden=""):
    """A convolution or pooling whose loops have these sizes, or else 2. Those in `hidden` are a `?`.

    Returns the function and its arguments' shapes.
    """
    spacing = zip(strides or [1] * 3, dilations or [1] * 3)

    def size(subscript):
        position, _, tap = subscript.partition("+")
        stride, dilation = next(spacing) if tap else (1, 0)
        return (sizes.get(position, 2) - 1) * stride + (sizes.get(tap, 2) - 1) * dilation + 1 + spare * bool(tap)

    rows = [row.split() for row in NAMED_OPS[f"linalg.{name}"].subscripts.split(",")]
    shapes = [[size(subscript) for subscript in row] for row in rows]
    texts = [
        "".join("?x" if subscript.split("+")[0] in hidden.split() else f"{n}x" for subscript, n in zip(row, shape))
        + element
        for row, shape in zip(rows, shapes)
    ]
    given = {"strides": strides, "dilations": dilations}
    options = ", ".join(f"{key} = dense<{list(row)}> : tensor<{len(row)}xi64>" for key, row in given.items() if row)
    return one_op(f"{name} {{{options}}}", " ".join(texts), container=container), shapes


def on(name, step):
    return f'%op = match ops{{["{name}"]}} in %root; {step.replace("@", "%op") if "@" in step else step + " %op"}'


def on_all(step):
    return f"%op = match interface{{LinalgOp}} in %root; {step.replace('@', '%op') if '@' in step else step + ' %op'}"


def patterns(name):
    return f"apply_patterns to %root {{ transform.apply_patterns.{name} }}"
