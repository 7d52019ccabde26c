"""Small random programs: chains and diamonds of one to five ops.

Each maker applies one op to a tensor `x`, and returns its results, or nothing where the op does not fit `x`.
"""

import math

from payload_builder import Builder, Dim, commas, loops

MOST_ELEMENTS = 700
PARALLEL, REDUCTION = "parallel", "reduction"


def pick(items, positions):
    return [items[position] for position in positions]


def some_axes(b, rank, most=2):
    return sorted(b.random.sample(range(rank), b.random.randint(1, min(most, rank))))


def index_as_element(b, loop):
    """Body lines that define %i."""
    lines = [f"%position = linalg.index {loop} : index"]
    if b.element == "i32":
        return [*lines, "%i = arith.index_cast %position : index to i32"]
    return [*lines, "%integer = arith.index_cast %position : index to i32", "%i = arith.sitofp %integer : i32 to f32"]


def combiner(b, term, number=0):
    """Body lines that define %new0 from %out0 and a term. Some depend on the order of the terms."""
    out, new = f"%out{number}", f"%new{number}"
    kind = b.random.choice(["add"] * 5 + ["max", "max", "min", "mul", "horner", "last", "sub", "alternating"])
    if kind == "horner":
        scaled = b.arithmetic("mul", out, b.constant(0.5 if b.element == "f32" else 3))
        return [f"%scaled{number} = {scaled}", f"{new} = {b.arithmetic('add', f'%scaled{number}', term)}"]
    if kind == "last":
        return [f"{new} = {b.arithmetic('add', term, term)}"]
    if kind == "alternating":
        return [f"{new} = {b.arithmetic('sub', term, out)}"]
    return [f"{new} = {b.arithmetic(kind, *([out, term] if kind == 'sub' else b.shuffled([out, term])))}"]


def elementwise(b, x):
    """With a second operand that may be broadcast or transposed, and perhaps `linalg.index` or a read of `outs`."""
    axes, every = range(x.rank), loops(x.rank)
    seen = b.shuffled(some_axes(b, x.rank, 3)) if x.rank and b.chance(0.4) else axes
    order = b.shuffled(axes) if b.chance(0.2) else axes
    other, extra = b.existing_or_argument(pick(x.dims, seen)), b.random.choice(["", "", "", "%i", "%out0"])
    body = [f"%y = {b.arithmetic(b.random.choice(['add', 'sub', 'mul', 'max']), '%x0', '%x1')}"]
    if extra == "%i" and not x.rank:
        return None
    body += index_as_element(b, b.random.choice(axes)) if extra == "%i" else []
    body += [f"%z = {b.arithmetic('add', '%y', extra)}"] * bool(extra)
    out = b.destination(pick(x.dims, order), is_read=extra == "%out0")
    ins, outs = [(x, every), (other, pick(every, seen))], [(out, pick(every, order))]
    return b.generic("map", ins, outs, [PARALLEL] * x.rank, body, ["%z" if extra else "%y"])


def named_elementwise(b, x):
    op = b.random.choice(["copy", "copy", "add", "mul", "sub"])
    return [b.named(op, [x] if op == "copy" else [x, b.existing_or_argument(x.dims)], b.destination(x.dims))]


def matmul(b, x):
    if x.rank not in (2, 3):
        return None
    *batch, rows, columns = x.dims
    if b.chance(0.7):
        ins = [x, b.existing_or_argument([*batch, columns, b.random.choice([rows, columns, b.new_dim()])])]
    else:
        ins = [b.existing_or_argument([*batch, b.new_dim(), rows]), x]
    out = b.destination([*batch, ins[0].dims[-2], ins[1].dims[-1]], is_read=True)
    return [b.named("batch_matmul" if batch else "matmul", ins, out)]


def window(b, x):
    """A convolution or a pooling."""
    if not x.rank:
        return None
    spatial = x.dims if x.rank < 3 else x.dims[1:-1]
    most = 1 if x.rank < 3 else 2
    strides, dilations = ([b.random.randint(1, most) for _ in spatial] for _ in range(2))
    kernel = [Dim(b.random.randint(1, min(3, (dim.size - 1) // d + 1))) for dim, d in zip(spatial, dilations)]
    places = [
        b.derived(f"(s0 - {(k.size - 1) * d + 1}) // {s} + 1", dim)
        for dim, k, s, d in zip(spatial, kernel, strides, dilations)
    ]
    if x.rank < 3:
        return [b.named(f"conv_{x.rank}d", [x, b.argument(kernel)], b.destination(places, is_read=True))]
    vector, channels = f"tensor<{len(spatial)}xi64>", x.dims[-1]
    attributes = f"{{strides = dense<{strides}> : {vector}, dilations = dense<{dilations}> : {vector}}} "
    if b.chance(0.5):
        op = f"pooling_{'nwc' if x.rank == 3 else 'nhwc'}_{b.random.choice(['max', 'sum'])}"
        weights = b.empty(kernel)
    else:
        op = "conv_1d_nwc_wcf" if x.rank == 3 else "conv_2d_nhwc_hwcf"
        weights = b.argument([*kernel, channels, b.new_dim()])
        channels = weights.dims[-1]
    return [b.named(op, [x, weights], b.destination([x.dims[0], *places, channels], is_read=True), attributes)]


def transpose(b, x):
    if x.rank < 2:
        return None
    order = b.shuffled(range(x.rank))
    out = b.destination(pick(x.dims, order))
    return [b.tensor("transpose", out.dims, f"linalg.transpose ins({x}) outs({out}) permutation = {order}")]


def broadcast(b, x):
    if x.rank > 3:
        return None
    axis = b.random.randint(0, x.rank)
    known = [dim for tensor in b.arguments for dim in tensor.dims]
    out = b.destination([*x.dims[:axis], b.random.choice(known), *x.dims[axis:]])
    return [b.tensor("broadcast", out.dims, f"linalg.broadcast ins({x}) outs({out}) dimensions = [{axis}]")]


def reduction(b, x):
    if not x.rank:
        return None
    reduced, every = some_axes(b, x.rank), loops(x.rank)
    kept = [axis for axis in range(x.rank) if axis not in reduced]
    if b.chance(0.2):
        out, body = b.destination(pick(x.dims, kept), is_read=True), combiner(b, "%x0")
        region = f"(%x0: {b.element}, %out0: {b.element}) {{\n    " + "\n    ".join(body)
        region += f"\n    linalg.yield %new0 : {b.element}\n  }}"
        return [b.tensor("reduce", out.dims, f"linalg.reduce ins({x}) outs({out}) dimensions = {reduced} {region}")]
    body, term, outs = [], "%x0", []
    if b.chance(0.2):
        body = [*index_as_element(b, b.random.randrange(x.rank)), f"%term = {b.arithmetic('add', '%x0', '%i')}"]
        term = "%term"
    for number in range(1 + b.chance(0.2)):
        order = b.shuffled(kept) if b.chance(0.3) else kept
        outs.append((b.destination(pick(x.dims, order), is_read=True), pick(every, order)))
        body += combiner(b, term, number)
    iterators = [REDUCTION if axis in reduced else PARALLEL for axis in range(x.rank)]
    return b.generic("reduce", [(x, every)], outs, iterators, body, [f"%new{n}" for n in range(len(outs))])


def several_results(b, x):
    """One result of full rank, beside a transposed one, a reduction, or the accumulator of a running sum."""
    if not x.rank:
        return None
    axes, every, kind = range(x.rank), loops(x.rank), b.random.choice(["transposed", "reduced", "running"])
    reduced = [] if kind == "transposed" else some_axes(b, x.rank)
    kept, order = b.shuffled([axis for axis in axes if axis not in reduced]), b.shuffled(axes)
    outs = [(b.destination(pick(x.dims, kept), is_read=True), pick(every, kept))]
    outs.append((b.destination(pick(x.dims, order)), pick(every, order)))
    body = [*combiner(b, "%x0"), f"%y = {b.arithmetic('add', '%x0', '%new0' if kind == 'running' else '%x0')}"]
    iterators = [REDUCTION if axis in reduced else PARALLEL for axis in axes]
    return b.shuffled(b.generic("pair", [(x, every)], outs, iterators, body, ["%new0", "%y"]))


def prefix_sum(b, x):
    """As a masked sum over a triangle."""
    if not 0 < x.rank < 3:
        return None
    axis, every = b.random.randrange(x.rank), loops(x.rank)
    body = [
        f"%last = linalg.index {axis} : index",
        f"%term = linalg.index {x.rank} : index",
        "%counts = arith.cmpi ule, %term, %last : index",
        f"%masked = arith.select %counts, %x0, {b.constant(0)} : {b.element}",
        f"%y = {b.arithmetic('add', '%out0', '%masked')}",
    ]
    ins, out = [(x, [*every[:axis], f"d{x.rank}", *every[axis + 1 :]])], b.destination(x.dims, is_read=True)
    return b.generic("prefix", ins, [(out, every)], [PARALLEL] * x.rank + [REDUCTION], body, ["%y"])


def odd_subscript(b, loop, dim):
    """A subscript into `dim` that is not just the loop, and the loop's extent."""
    k = b.random.randint(2, 3)
    choices = [(f"{loop} floordiv {k}", f"s0 * {k}"), (f"{loop} * {k}", f"(s0 + {k - 1}) // {k}")]
    if dim.size >= k:
        choices.append((f"{loop} + {k - 1}", f"s0 - {k - 1}"))
    if not dim.value:
        choices += [
            (f"{loop} mod {dim.size}", f"s0 + {k}"),
            (f"{dim.size - 1} - {loop}", "s0"),
            (f"({loop} + {k}) mod {dim.size}", "s0"),
        ]
    subscript, extent = b.random.choice(choices)
    return subscript, b.derived(extent, dim)


def odd_read(b, x):
    if not x.rank:
        return None
    axis, subscripts, dims = b.random.randrange(x.rank), loops(x.rank), list(x.dims)
    subscripts[axis], dims[axis] = odd_subscript(b, f"d{axis}", x.dims[axis])
    ins = [(x, subscripts)] + [(x, loops(x.rank))] * (tuple(dims) == x.dims and b.chance(0.5))
    body = [f"%y = {b.arithmetic('add', '%x0', f'%x{len(ins) - 1}')}"]
    return b.generic("gather", ins, [(b.destination(dims), loops(x.rank))], [PARALLEL] * x.rank, body, ["%y"])


def odd_write(b, x):
    if not x.rank:
        return None
    axis, k, subscripts, dims = b.random.randrange(x.rank), b.random.randint(2, 3), loops(x.rank), list(x.dims)
    choices = [
        (f"d{axis} floordiv {k}", f"(s0 + {k - 1}) // {k}", REDUCTION),
        (f"d{axis} mod {k}", f"s0 * 0 + {k}", REDUCTION),
        (f"d{axis} * {k}", f"s0 * {k}", PARALLEL),
        (f"d{axis} + {k}", f"s0 + {k}", PARALLEL),
    ] + [(f"{dims[axis].size - 1} - d{axis}", "s0", PARALLEL)] * (not dims[axis].value)
    iterators = [PARALLEL] * x.rank
    subscripts[axis], extent, iterators[axis] = b.random.choice(choices)
    dims[axis] = b.derived(extent, dims[axis])
    outs = [(b.destination(dims, is_read=True), subscripts)]
    return b.generic("scatter", [(x, loops(x.rank))], outs, iterators, combiner(b, "%x0"), ["%new0"])


def diagonal(b, x):
    if x.rank != 2 or x.dims[0] != x.dims[1]:
        return None
    return b.generic("diagonal", [(x, ["d0", "d0"])], [(b.destination(x.dims[:1]), ["d0"])], [PARALLEL], [], ["%x0"])


def softmax(b, x):
    if not x.rank or b.element != "f32":
        return None
    text = f"linalg.softmax dimension({b.random.randrange(x.rank)}) ins({x}) outs({b.destination(x.dims)}) -> RESULT"
    return [b.tensor("softmax", x.dims, text)]


def pad(b, x):
    if not x.rank:
        return None
    low, high = ([b.random.choice([0, 0, 1, 2, 3]) for _ in x.dims] for _ in range(2))
    dims = [b.derived(f"s0 + {before + after}", dim) for dim, before, after in zip(x.dims, low, high)]
    header = f"^bb0({commas(f'%at{axis}: index' for axis in range(x.rank))}):"
    region = f"{{\n  {header}\n    tensor.yield {b.constant(b.random.choice([0, 3]))} : {b.element}\n  }}"
    return [b.tensor("pad", dims, f"tensor.pad {x.name} low{low} high{high} {region} : {x.type} to RESULT")]


def layout(order, axes, tiles):
    permutation = f"outer_dims_perm = {order} " * (order != sorted(order))
    return f"{permutation}inner_dims_pos = {axes} inner_tiles = [{commas(tiles)}]"


def pack(b, x):
    if not 0 < x.rank < 4:
        return None
    axes = b.shuffled(some_axes(b, x.rank, min(2, 4 - x.rank)))
    tiles = {axis: b.random.randint(1, 4) for axis in axes}
    order = b.shuffled(range(x.rank)) if b.chance(0.4) else list(range(x.rank))
    outer = [
        b.derived(f"(s0 + {tiles[a] - 1}) // {tiles[a]}", dim) if a in tiles else dim for a, dim in enumerate(x.dims)
    ]
    is_ragged = any(x.dims[axis].value or x.dims[axis].size % tile for axis, tile in tiles.items())
    padding = f"padding_value({b.constant(3)} : {b.element}) " if is_ragged or b.chance(0.2) else ""
    out = b.destination([*pick(outer, order), *map(Dim, tiles.values())])
    text = f"linalg.pack {x.name} {padding}{layout(order, axes, tiles.values())} into {out.name} : {x.type} -> RESULT"
    return [b.tensor("pack", out.dims, text)]


def unpack(b, x):
    inner = 2 if x.rank == 4 and b.chance(0.7) else 1
    rank = x.rank - inner
    if rank < 1 or any(dim.value for dim in x.dims[rank:]):
        return None
    axes, tiles = b.random.sample(range(rank), inner), [dim.size for dim in x.dims[rank:]]
    order = b.shuffled(range(rank)) if b.chance(0.4) else list(range(rank))
    dims = [x.dims[order.index(axis)] for axis in range(rank)]
    for axis, tile in zip(axes, tiles):
        dims[axis] = b.derived(f"s0 * {tile} - {b.random.randrange(tile) * b.chance(0.5)}", dims[axis])
    text = f"linalg.unpack {x.name} {layout(order, axes, tiles)} into {b.destination(dims).name} : {x.type} -> RESULT"
    return [b.tensor("unpack", dims, text)]


def extract_slice(b, x):
    if not x.rank:
        return None
    offsets = [b.random.randint(0, min(2, dim.size - 1)) for dim in x.dims]
    strides = [b.random.choice([1, 1, 1, 2]) for _ in x.dims]
    sizes = [b.derived(f"(s0 - {o + 1}) // {s} + 1", dim) for dim, o, s in zip(x.dims, offsets, strides)]
    kept = list(sizes)
    if x.rank > 1 and b.chance(0.3):
        axis = b.random.randrange(x.rank)
        sizes[axis] = Dim(1)
        del kept[axis]
    return [b.slice(x, offsets, sizes, strides, kept)]


def groups(rank, axis):
    """The reassociation that joins `axis` with the next one."""
    return [[n] for n in range(axis)] + [[axis, axis + 1]] + [[n] for n in range(axis + 2, rank)]


def expand_shape(b, x):
    if not 0 < x.rank < 4:
        return None
    axis = b.random.randrange(x.rank)
    dim = x.dims[axis]
    factor = 1 if dim.value else b.random.choice([n for n in range(1, dim.size + 1) if dim.size % n == 0])
    parts = b.shuffled([dim if dim.value else Dim(dim.size // factor), Dim(factor)])
    dims = [*x.dims[:axis], *parts, *x.dims[axis + 1 :]]
    text = f"tensor.expand_shape {x.name} {groups(x.rank + 1, axis)} output_shape [{commas(dims)}]"
    return [b.tensor("expand", dims, f"{text} : {x.type} into RESULT")]


def collapse_shape(b, x):
    if x.rank < 2:
        return None
    axis = b.random.randrange(x.rank - 1)
    dims = [*x.dims[:axis], b.derived("s0 * s1", *x.dims[axis : axis + 2]), *x.dims[axis + 2 :]]
    return [b.tensor("collapse", dims, f"tensor.collapse_shape {x.name} {groups(x.rank, axis)} : {x.type} into RESULT")]


COMPUTING = {
    elementwise: 9,
    named_elementwise: 3,
    matmul: 7,
    window: 4,
    transpose: 2,
    broadcast: 2,
    reduction: 7,
    several_results: 3,
    prefix_sum: 1,
    odd_read: 3,
    odd_write: 2,
    diagonal: 2,
    softmax: 2,
    pad: 3,
    pack: 3,
    unpack: 3,
}
RESHAPING = {extract_slice: 3, expand_shape: 2, collapse_shape: 2}


def add_op(b, x, makers):
    for maker in b.random.choices(list(makers), list(makers.values()), k=4):
        if results := maker(b, x):
            return results
    return named_elementwise(b, x)


def random_payload(random, row=None):
    """`row` is the length of the first argument's last dimension."""
    b = Builder(random)
    dims = [b.new_dim() for _ in range(random.choice([1, 2, 2, 2, 2, 3, 3, 4]))]
    dims = [dim._replace(size=min(dim.size, 16 - 3 * len(dims))) for dim in dims]
    x = b.argument([*dims[:-1][:2], dims[-1]._replace(size=row)] if row else dims)
    if b.chance(0.1):
        x = b.fill(x.dims)
    leaves, count = [], random.choice([1, 2, 2, 3, 3, 3, 4, 5])
    for number in range(count):
        results = add_op(b, x, COMPUTING if number == count - 1 else COMPUTING | RESHAPING)
        leaves = [leaf for leaf in leaves if leaf != x] + results
        b.results += results
        small = [t for t in b.results if math.prod(dim.size for dim in t.dims) <= MOST_ELEMENTS] or b.arguments[:1]
        x = small[-1] if b.chance(0.75) else random.choice(small + b.arguments[:1])
    return b.finish([tensor for tensor in b.results if tensor in leaves or b.chance(0.2)])
