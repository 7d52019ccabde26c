"""Random functions whose tensors compete for buffers: in loops, branches, calls, slices and vectors."""

import random

TYPES = "!t = tensor<8xi32> !h = tensor<4xi32> !m = tensor<2x4xi32>"
PARTS = ("[0][4][1]", "[4][4][1]", "[2][4][1]", "[1][4][2]")


class Writer:
    """With `tame`, a loop yields only updates of its own iter_args, as MLIR asks by default."""

    def __init__(self, seed, tame):
        self.random, self.tame, self.lines, self.count, self.functions = random.Random(seed), tame, [], 0, []
        self.origin = {}  # of an update, the tensor that its chain of destinations starts from

    def name(self):
        self.count += 1
        return f"%v{self.count}"

    def op(self, text, dest=None):
        self.lines.append(f"{(name := self.name())} = {text}")
        self.origin[name] = self.origin.get(dest, dest)
        return name

    def pick(self, values):
        return self.random.choice(values[-3:] if self.random.random() < 0.6 else values)

    def compute(self, left, right, into, type):
        if self.random.random() < 0.3:
            return self.op(f"linalg.fill ins(%k{self.random.randrange(3)} : i32) outs({into} : {type}) -> {type}", into)
        size = 7 if type == "!t" else 3
        subscript, term = self.random.choice(["i", "i", f"{size} - i"]), self.random.choice(["%b", "%o"])
        maps = ", ".join(f"affine_map<(i) -> ({each})>" for each in (subscript, "i", "i"))
        return self.op(
            f'linalg.generic {{indexing_maps = [{maps}], iterator_types = ["parallel"]}} '
            f"ins({left}, {right} : {type}, {type}) outs({into} : {type}) {{ ^bb0(%a: i32, %b: i32, %o: i32): "
            f"%p = arith.muli %b, %k2 : i32 %q = arith.addi %a, %p : i32 %s = arith.xori %q, {term} : i32 "
            f"linalg.yield %s : i32 }} -> {type}",
            into,
        )

    def steps(self, tensors, indices, count, depth):
        tensors = list(tensors)
        kinds = [self.whole, self.whole, self.in_part, self.in_part, self.one_element, self.fresh, self.rarer]
        kinds += [self.loop, self.branch, self.threads, self.while_loop, self.call] * (depth < 2)
        for _ in range(count):
            tensors += self.random.choice(kinds)(tensors, indices, depth)
        return tensors

    def whole(self, tensors, indices, depth):
        return [self.compute(*(self.pick(tensors) for _ in range(3)), "!t")]

    def fresh(self, tensors, indices, depth):
        empty = self.op("tensor.empty() : !t")
        fills = (f"linalg.fill ins(%k{n} : i32) outs({empty} : !t) -> !t" for n in range(self.random.randrange(1, 3)))
        return [self.op(fill, empty) for fill in fills]

    def in_part(self, tensors, indices, depth):
        parts = [*PARTS, f"[{indices[-1]}][4][1]"]
        into, where = self.pick(tensors), self.random.choice(parts)
        own = self.op(f"tensor.extract_slice {into}{where} : !t to !h")
        other = self.op(f"tensor.extract_slice {self.pick(tensors)}{self.random.choice(parts)} : !t to !h")
        part = self.compute(own, other, self.pick([own, own, other]), "!h") if self.random.random() < 0.8 else other
        where = self.random.choice([where, where, self.random.choice(parts)])
        return [self.op(f"tensor.insert_slice {part} into {into}{where} : !h into !t", into)]

    def element(self, tensors, indices):
        return self.op(f"tensor.extract {self.pick(tensors)}[{self.pick(indices)}] : !t")

    def one_element(self, tensors, indices, depth):
        element, into = self.element(tensors, indices), self.pick(tensors)
        return [self.op(f"tensor.insert {element} into {into}[{self.pick(indices)}] : !t", into)]

    def condition(self, tensors, indices):
        return self.op(f"arith.trunci {self.element(tensors, indices)} : i32 to i1")

    def rarer(self, tensors, indices, depth):
        first, second, kind = self.pick(tensors), self.pick(tensors), self.random.randrange(6)
        if kind == 0:
            return [self.op("arith.constant dense<[1, 2, 3, 4, 5, 6, 7, 8]> : !t")]
        if kind == 1:
            return [self.op(f"arith.select {self.condition(tensors, indices)}, {first}, {second} : !t")]
        if kind == 2:
            vector = f"vector<{self.random.choice([4, 8])}xi32>"
            read = self.op(f"vector.transfer_read {first}[%c0], %k0 {{in_bounds = [true]}} : !t, {vector}")
            return [
                self.op(f"vector.transfer_write {read}, {second}[%c0] {{in_bounds = [true]}} : {vector}, !t", second)
            ]
        if kind == 3:
            matrix = self.op(f"tensor.expand_shape {first} [[0, 1]] output_shape [2, 4] : !t into !m")
            changed = self.op(f"tensor.insert %k1 into {matrix}[%c1, %c0] : !m")
            return [self.op(f"tensor.collapse_shape {changed} [[0, 1]] : !m into !t")]
        half = self.op(f"tensor.extract_slice {first}{self.random.choice(PARTS)} : !t to !h")
        if kind == 4:
            return [self.op(f"tensor.concat dim(0) {half}, {half} : (!h, !h) -> !t")]
        return [self.op(f"tensor.pad {half} low[1] high[3] {{ ^bb0(%i: index): tensor.yield %k1 : i32 }} : !h to !t")]

    def yields(self, tensors, names=()):
        if self.tame and names:
            return ", ".join([name, *(t for t in tensors if self.origin.get(t) == name)][-1] for name in names)
        return f"{self.pick(tensors)}, {self.pick(tensors)}"

    def region(self, tensors, indices, depth, names=()):
        tensors = self.steps([*tensors, *names], indices, self.random.randrange(4), depth + 1)
        return self.yields(tensors, names)

    def loop(self, tensors, indices, depth):
        first, second, counter, left, right = (self.name() for _ in range(5))
        self.lines.append(
            f"{first}, {second} = scf.for {counter} = %c0 to {self.pick(['%n', '%c3'])} step %c1 "
            f"iter_args({left} = {self.pick(tensors)}, {right} = {self.pick(tensors)}) -> (!t, !t) {{"
        )
        self.lines.append(f"scf.yield {self.region(tensors, [*indices, counter], depth, (left, right))} : !t, !t }}")
        return [first, second]

    def while_loop(self, tensors, indices, depth):
        first, second, end, i, j, a, b, left, right, going, next = (self.name() for _ in range(11))
        self.lines.append(
            f"{first}, {second}, {end} = scf.while ({a} = {self.pick(tensors)}, {b} = {self.pick(tensors)}, {i} = %c0) "
            f": (!t, !t, index) -> (!t, !t, index) {{ {going} = arith.cmpi slt, {i}, %n : index"
        )
        self.lines.append(
            f"scf.condition({going}) {self.region(tensors, indices, depth + 1, (a, b))}, {i} : !t, !t, index"
        )
        self.lines.append(f"}} do {{ ^bb0({left}: !t, {right}: !t, {j}: index): {next} = arith.addi {j}, %c1 : index")
        self.lines.append(
            f"scf.yield {self.region(tensors, [*indices, j], depth, (left, right))}, {next} : !t, !t, index }}"
        )
        return [first, second]

    def threads(self, tensors, indices, depth):
        result, thread, shared = (self.name() for _ in range(3))
        self.lines.append(
            f"{result} = scf.forall ({thread}) = (0) to (8) step (4) "
            f"shared_outs({shared} = {self.pick(tensors)}) -> !t {{"
        )
        where, tensors = f"[{thread}][4][1]", self.steps(tensors, indices, self.random.randrange(2), 2)
        own, other = (
            self.op(f"tensor.extract_slice {each}{where} : !t to !h") for each in (shared, self.pick(tensors))
        )
        tile = self.compute(own, other, self.pick([own, own, other]), "!h")
        self.lines.append(
            f"scf.forall.in_parallel {{ tensor.parallel_insert_slice {tile} into {shared}{where} : !h into !t }} }}"
        )
        return [result]

    def branch(self, tensors, indices, depth):
        condition, results = self.condition(tensors, indices), [self.name(), self.name()]
        for start in (f"{', '.join(results)} = scf.if {condition} -> (!t, !t) {{", "else {"):
            self.lines.append(start)
            self.lines.append(f"scf.yield {self.region(tensors, indices, depth)} : !t, !t }}")
        return results

    def call(self, tensors, indices, depth):
        results, name = [self.name(), self.name()], f"@f{self.count}"
        self.function(f"private {name}", self.random.randrange(3), depth + 1)
        operands = f"{self.pick(tensors)}, {self.pick(tensors)}, %n"
        self.lines.append(f"{', '.join(results)} = func.call {name}({operands}) : (!t, !t, index) -> (!t, !t)")
        return results

    def function(self, name, count, depth):
        outer, self.lines = self.lines, [f"func.func {name}(%x: !t, %y: !t, %n: index) -> (!t, !t) {{"]
        self.lines += (f"%c{n} = arith.constant {n} : index" for n in (0, 1, 3))
        self.lines += (f"%k{n} = arith.constant {2 * n + 1} : i32" for n in range(3))
        tensors = self.steps(["%x", "%y"], ["%c0", "%c3"], count, depth)
        self.functions.append("\n".join([*self.lines, f"return {self.pick(tensors)}, {tensors[-1]} : !t, !t }}"]))
        self.lines = outer


def random_program(seed, tame=False, steps=4):
    """It takes two tensors of 8 integers, and a number of iterations below 5."""
    writer = Writer(seed, tame)
    writer.function("@main", steps, 0)
    return "\n".join([TYPES, *writer.functions])
