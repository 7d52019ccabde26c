"""Random functions that overwrite tensors which are still needed, in loops and branches. Tiling never writes these."""

import random

import numpy as np

import tilefuse_nb as tfn

SIZE = 8
DTYPES = {"i8": np.int8, "i16": np.int16, "i32": np.int32, "i64": np.int64}


class _Writer:
    def __init__(self, seed):
        self.random, self.lines, self.count = random.Random(seed), [], 0

    def name(self):
        self.count += 1
        return f"%v{self.count}"

    def op(self, text):
        self.lines.append(f"{(name := self.name())} = {text}")
        return name

    def pick(self, values):
        return self.random.choice(values[-3:] if self.random.random() < 0.6 else values)

    def add(self, left, right, into, type):
        return self.op(f"linalg.add ins({left}, {right} : {type}, {type}) outs({into} : {type}) -> {type}")

    def part(self, indices):
        return self.random.choice(["[0][4][1]", "[4][4][1]", "[1][4][2]", "[7][4][-1]", f"[{indices[-1]}][4][1]"])

    def steps(self, tensors, indices, count, depth):
        tensors = list(tensors)
        kinds = [self.whole, self.in_part, self.in_part, self.one_element] + [self.loop, self.branch] * (depth < 2)
        for _ in range(count):
            tensors += self.random.choice(kinds)(tensors, indices, depth)
        return tensors

    def whole(self, tensors, indices, depth):
        return [self.add(*(self.pick(tensors) for _ in range(3)), "!t")]

    def in_part(self, tensors, indices, depth):
        into, where = self.pick(tensors), self.part(indices)
        own = self.op(f"tensor.extract_slice {into}{where} : !t to !h")
        other = self.op(f"tensor.extract_slice {self.pick(tensors)}{self.part(indices)} : !t to !h")
        part = self.add(own, other, self.pick([own, own, other]), "!h") if self.random.random() < 0.8 else other
        return [self.op(f"tensor.insert_slice {part} into {into}{self.pick([where, self.part(indices)])} : !h into !t")]

    def one_element(self, tensors, indices, depth):
        element = self.op(f"tensor.extract {self.pick(tensors)}[{self.pick(indices)}] : !t")
        return [self.op(f"tensor.insert {element} into {self.pick(tensors)}[{self.pick(indices)}] : !t")]

    def region(self, tensors, indices, depth):
        tensors = self.steps(tensors, indices, self.random.randrange(4), depth + 1)
        self.lines.append(f"scf.yield {self.pick(tensors)}, {self.pick(tensors)} : !t, !t }}")

    def loop(self, tensors, indices, depth):
        first, second, counter, left, right = (self.name() for _ in range(5))
        self.lines.append(
            f"{first}, {second} = scf.for {counter} = %c0 to {self.pick(['%n', '%c3'])} step %c1 "
            f"iter_args({left} = {self.pick(tensors)}, {right} = {self.pick(tensors)}) -> (!t, !t) {{"
        )
        self.region([*tensors, left, right], [*indices, counter], depth)
        return [first, second]

    def branch(self, tensors, indices, depth):
        element = self.op(f"tensor.extract {self.pick(tensors)}[{self.pick(indices)}] : !t")
        is_odd, results = self.op(f"arith.trunci {element} : !e to i1"), [self.name(), self.name()]
        self.lines.append(f"{', '.join(results)} = scf.if {is_odd} -> (!t, !t) {{")
        self.region(tensors, indices, depth)
        self.lines.append("else {")
        self.region(tensors, indices, depth)
        return results


def disagreement(seed, backend):
    """The program, if the backend and NumPy differ on it. It runs on the host, in a block or in a thread."""
    writer = _Writer(seed)
    element, unit = writer.random.choice(list(DTYPES)), writer.random.choice(["", "block", "block", "thread"])
    tensors = writer.steps(["%x", "%y"], ["%c0", "%c3"], 7, 0)
    results, body = [writer.pick(tensors), tensors[-1]], "\n".join(writer.lines)
    if unit:
        inserts = (f"tensor.parallel_insert_slice {results[n]} into %o{n}[0][8][1] : !t into !t" for n in (0, 1))
        body = f"""%r0, %r1 = scf.forall (%id) in (1) shared_outs(%o0 = %x, %o1 = %y) -> (!t, !t) {{
            {body}
            scf.forall.in_parallel {{ {" ".join(inserts)} }}
        }} {{mapping = [#gpu.{unit}<x>]}}"""
        results = ["%r0", "%r1"]
    constants = " ".join(f"%c{n} = arith.constant {n} : index" for n in (0, 1, 3))
    text = f"""!e = {element} !t = tensor<{SIZE}x{element}> !h = tensor<4x{element}>
    func.func @f(%x: !t, %y: !t, %n: index) -> (!t, !t) {{
      {constants}
      {body}
      return {", ".join(results)} : !t, !t
    }}"""
    program = tfn.parse(text)
    expected, kernel = program.compile("numpy"), program.compile(backend)
    for trips in range(5):
        x, y = np.random.default_rng(trips).integers(-99, 99, (2, SIZE)).astype(DTYPES[element])
        if not np.array_equal(kernel(x, y, trips), expected(x, y, trips)):
            return text
    return None
