"""Random ops and transfers under random vector schedules. NumPy judges their values, and MLIR their form."""

import itertools
from random import Random

import numpy as np
from payload_builder import commas
from random_vectors import apply_vector_patterns, pattern_line
from support import mlir_each

import tilefuse_nb as tfn

TERMS = {"muli": np.multiply, "subi": np.subtract, "divui": np.floor_divide}
COMBINERS = {"addi": np.add, "maxsi": np.maximum, "xori": np.bitwise_xor}


def shaped(container, shape, element="i32"):
    return f"{container}<{''.join(f'{size}x' for size in shape)}{element}>"


def affine_map(rank, results):
    return f"affine_map<({commas(f'd{n}' for n in range(rank))}) -> ({commas(results)})>"


def random_generic(random):
    """`c = combiner(c, term(a, b))` over up to four loops; its inputs; and NumPy's result."""
    sizes = [random.choice([1, 2, 3, 5]) for _ in range(random.randint(1, 4))]
    loops = range(len(sizes))
    a, c = (random.sample(loops, random.randint(0, len(sizes))) for _ in "ac")
    b = [loop for loop in random.sample(loops, len(sizes)) if loop not in a or loop not in c or random.random() < 0.3]
    term, combiner = random.choice(["muli", "muli", *TERMS]), random.choice(["addi", "addi", *COMBINERS])
    container, is_dynamic = random.choice(["tensor", "memref"]), random.random() < 0.3
    types = [shaped(container, ["?" if is_dynamic else sizes[loop] for loop in each]) for each in (a, b, c)]
    returned = f"-> {types[2]}" * (container == "tensor")
    text = f"""func.func @main(%a: {types[0]}, %b: {types[1]}, %c: {types[2]}) {returned} {{
      {"%r =" * bool(returned)} linalg.generic {{
        indexing_maps = [{commas(affine_map(len(sizes), [f"d{n}" for n in each]) for each in (a, b, c))}],
        iterator_types = [{commas('"parallel"' if loop in c else '"reduction"' for loop in loops)}]}}
        ins(%a, %b : {types[0]}, {types[1]}) outs(%c : {types[2]}) {{
      ^bb0(%x: i32, %y: i32, %z: i32):
        %t = arith.{term} %x, %y : i32
        %s = arith.{combiner} %z, %t : i32
        linalg.yield %s : i32
      }} {returned}
      return {f"%r : {types[2]}" * bool(returned)}
    }}"""
    numbers = np.random.default_rng(random.randrange(2**32))
    inputs = [numbers.integers(1, 20, [sizes[loop] for loop in each], np.int32) for each in (a, b, c)]
    expected = inputs[2].copy()
    for point in itertools.product(*map(range, sizes)):
        at = [tuple(point[loop] for loop in each) for each in (a, b, c)]
        expected[at[2]] = COMBINERS[combiner](expected[at[2]], TERMS[term](inputs[0][at[0]], inputs[1][at[1]]))
    return text, sizes, inputs, expected


def generic_case(seed):
    random = Random(seed)
    text, sizes, inputs, expected = random_generic(random)
    tiles = [random.choice([1, 2, 3]) for _ in sizes]
    lines = [
        '%op = match ops{["linalg.generic"]} in %root',
        f"%tile = tile_using_for %op tile_sizes {tiles} interchange = {random.sample(range(len(sizes)), len(sizes))}",
        *["vectorize_children_and_apply_patterns %root", '%tile2 = match ops{["linalg.generic"]} in %root']
        * (is_tried := random.random() < 0.4),
        f"vectorize %tile{'2' * is_tried} vector_sizes {[tile + (random.random() < 0.2) for tile in tiles]}",
    ]
    later = [
        "vectorize_children_and_apply_patterns %root",
        "hoist_redundant_vector_transfers %root",
        *(apply_vector_patterns(random, 8) for _ in range(3)),
    ]
    return text, "\n".join(lines + [line for line in later if random.random() < 0.7]), inputs, expected


def transfer_case(seed):
    """A read and a write, each with a permutation, and perhaps a mask and lanes out of bounds."""
    random, container = Random(seed), "memref" if seed % 4 else "tensor"
    shape = [random.choice([1, 2, 3]) for _ in range(random.randint(1, 3))]
    vector, lines, sides = shaped("vector", shape), [f"%c{n} = arith.constant {n} : index" for n in range(4)], []
    for name, broadcasts in (("a", 0.25), ("b", 0)):
        sizes = [random.choice([1, 3, 4]) for _ in range(len(shape) + random.randint(0, 1))]
        axes = (
            random.sample(range(len(sizes)), len(shape)) if random.random() < 0.6 else range(len(sizes))[-len(shape) :]
        )
        axes = [None if random.random() < broadcasts else axis for axis in axes]
        starts = [random.randrange(min(size, 2)) for size in sizes]
        lanes = dict(sorted((axis, size) for axis, size in zip(axes, shape) if axis is not None))
        limits = {axis: random.randint(1, 3) for axis in lanes} if random.random() < 0.5 else {}
        if limits:
            mask = shaped("vector", lanes.values(), "i1")
            lines.append(f"%{name}_mask = vector.create_mask {commas(f'%c{n}' for n in limits.values())} : {mask}")
        map = affine_map(len(sizes), [0 if axis is None else f"d{axis}" for axis in axes])
        type = shaped(container, [random.choice([size, size, size, "?"]) for size in sizes])
        in_bounds = commas("true" if axis is None else "false" for axis in axes)
        rest = f"{f', %{name}_mask' * bool(limits)} {{permutation_map = {map}, in_bounds = [{in_bounds}]}}"
        sides.append((type, f"%{name}[{commas(f'%c{n}' for n in starts)}]", rest, (sizes, axes, starts, limits)))
    (a, source, read, _), (b, dest, write, _) = sides
    returned = f"-> {b}" * (container == "tensor")
    text = f"""func.func @main(%a: {a}, %b: {b}) {returned} {{
      {chr(10).join(lines)}
      %padding = arith.constant -1 : i32
      %v = vector.transfer_read {source}, %padding{read} : {a}, {vector}
      {"%r =" * bool(returned)} vector.transfer_write %v, {dest}{write} : {vector}, {b}
      return {f"%r : {b}" * bool(returned)}
    }}"""

    def element(lane, sizes, axes, starts, limits):
        steps = {axis: step for axis, step in zip(axes, lane) if axis is not None}
        at = tuple(start + steps.get(axis, 0) for axis, start in enumerate(starts))
        is_on = all(steps[axis] < limit for axis, limit in limits.items())
        return at if is_on and all(np.less(at, sizes)) else None

    inputs = [
        np.arange(np.prod(side[3][0]), dtype=np.int32).reshape(side[3][0]) * k for side, k in zip(sides, (1, 100))
    ]
    expected = inputs[1].copy()
    for lane in itertools.product(*(range(size) for size in shape)):
        origin, target = (element(lane, *side[3]) for side in sides)
        if target:
            expected[target] = inputs[0][origin] if origin else -1
    names = "transfer_to_scf transfer_permutation_patterns lower_transfer rank_reducing_subview_patterns"
    names = random.sample([*names.split(), "cast_away_vector_leading_one_dim"], 3)
    script = [f"apply_patterns to %root {{ {pattern_line(random, f'vector.{name}')} }}" for name in names]
    return text, "\n".join([*script, apply_vector_patterns(random, 8)]), inputs, expected


def scheduled(text, script, inputs, expected):
    program = tfn.parse(str(tfn.parse(text).transform(script)))
    np.testing.assert_array_equal(program.run(*inputs), expected, f"{text}\n{script}\n{program}")
    assert "linalg." not in str(program)
    return str(program)


def test_random_generics_keep_their_values():
    assert all(mlir_each([scheduled(*generic_case(seed)) for seed in range(16)]))


def test_random_transfers_keep_their_values():
    assert all(mlir_each([scheduled(*transfer_case(seed)) for seed in range(30)]))
