"""Random programs on two 8x8 memrefs whose views overlap at will. NumPy takes each step too, element by element."""

import itertools

import numpy as np

WHOLE, ANY = "memref<8x8xi32>", "memref<4x4xi32, strided<[?, ?], offset: ?>>"


class RandomBuffers:
    """The function takes `arguments`, and leaves `expected` in its memrefs."""

    def __init__(self, seed, count):
        self.rng, self.names = np.random.default_rng(seed), (f"%v{n}" for n in itertools.count())
        self.arguments = [*self.rng.integers(-9, 10, (2, 8, 8), np.int32), 3]
        self.expected = [array.copy() for array in self.arguments[:2]]
        self.lines = [f"%c{n} = arith.constant {n} : index" for n in range(5)]
        self.lines += [f"linalg.copy ins(%{name} : {WHOLE}) outs(%{name} : {WHOLE})" for name in "ab"]
        steps = [self.add, self.matmul, self.copy, self.snapshot, self.stores, self.threads, self.swaps, self.halving]
        for n in range(count):
            steps[n % len(steps) if n < len(steps) else self.rng.integers(len(steps))]()
        self.text = "\n".join([f"func.func @main(%a: {WHOLE}, %b: {WHOLE}, %three: index) {{", *self.lines, "return }"])

    def define(self, text):
        self.lines.append(f"{(name := next(self.names))} = {text}")
        return name

    def view(self, choices=1):
        """A name and an array: a 4x4 part of either memref, which may be strided, transposed, or chosen at run time."""
        rng, which = self.rng, self.rng.integers(2)
        if choices and rng.random() < 0.3:
            (one, first), (other, second), limit = self.view(0), self.view(0), rng.integers(3, 5)
            condition = self.define(f"arith.cmpi slt, %three, %c{limit} : index")
            branches = f"scf.if {condition} -> {ANY} {{ scf.yield {one} : {ANY} }} else {{ scf.yield {other} : {ANY} }}"
            text = branches if rng.integers(2) else f"arith.select {condition}, {one}, {other} : {ANY}"
            return self.define(text), first if limit > 3 else second
        step = rng.choice([1, 1, 2])
        row, column = rng.integers(8 - 3 * step), rng.integers(5)
        at = ", ".join("%three" if start == 3 else f"%c{start}" for start in (row, column))
        type = f"memref<4x4xi32, strided<[{8 * step}, 1], offset: ?>>"
        name = self.define(f"memref.subview %{'ab'[which]}[{at}] [4, 4] [{step}, 1] : {WHOLE} to {type}")
        name = self.define(f"memref.cast {name} : {type} to {ANY}")
        array = self.expected[which][row::step, column:][:4, :4]
        if rng.random() < 0.25:
            return self.define(f"memref.transpose {name} (i, j) -> (j, i) : {ANY} to {ANY}"), array.T
        return name, array

    def add(self):
        (x, a), (y, b), (z, c) = self.view(), self.view(0), self.view()
        self.lines.append(f"linalg.add ins({x}, {y} : {ANY}, {ANY}) outs({z} : {ANY})")
        for at in np.ndindex(4, 4):
            c[at] = np.add(a[at], b[at])

    def matmul(self):
        (x, a), (y, b), (z, c) = self.view(0), self.view(0), self.view()
        self.lines.append(f"linalg.matmul ins({x}, {y} : {ANY}, {ANY}) outs({z} : {ANY})")
        for i, j, k in np.ndindex(4, 4, 4):
            c[i, j] = np.add(c[i, j], np.multiply(a[i, k], b[k, j]))

    def copy(self):
        (x, a), (y, b) = self.view(), self.view()
        own = self.define("memref.alloc() : memref<4x4xi32>")
        self.lines.append(f"memref.copy {x}, {own} : {ANY} to memref<4x4xi32>")
        self.lines.append(f"memref.copy {own}, {y} : memref<4x4xi32> to {ANY}")
        self.lines.append(f"memref.dealloc {own} : memref<4x4xi32>")
        b[...] = a.copy()

    def snapshot(self):
        """A vector keeps what it read, whatever is written afterwards."""
        (x, a), (y, b), vector = self.view(), self.view(), "vector<4x4xi32>"
        read = f"vector.transfer_read {x}[%c0, %c0], {self.define('ub.poison : i32')} : {ANY}, {vector}"
        name, kept = self.define(read), a.copy()
        if self.rng.integers(2):
            self.add()
        if self.rng.integers(2):
            name, kept = self.define(f"arith.addi {name}, {name} : {vector}"), kept + kept
        self.lines.append(f"vector.transfer_write {name}, {y}[%c0, %c0] : {vector}, {ANY}")
        b[...] = kept

    def stores(self):
        (x, a), (y, b) = self.view(), self.view()
        self.lines.append(f"""scf.for %i = %c0 to %three step %c1 {{ scf.for %j = %c0 to %c4 step %c1 {{
          %x = memref.load {x}[%j, %i] : {ANY}
          %y = memref.load {y}[%i, %c1] : {ANY}
          %sum = arith.addi %x, %y : i32
          memref.store %sum, {y}[%i, %c1] : {ANY} }} }}""")
        for i, j in np.ndindex(3, 4):
            b[i, 1] = np.add(a[j, i], b[i, 1])

    def threads(self):
        """They transpose through a block's own buffer, so each reads what another wrote."""
        x, a = self.view(0)
        self.lines.append(f"""scf.forall (%block) in (1) {{
          %own = memref.alloc() : memref<4x4xi32>
          scf.forall (%i, %j) in (4, 4) {{
            %x = memref.load {x}[%i, %j] : {ANY}
            memref.store %x, %own[%i, %j] : memref<4x4xi32>
          }} {{mapping = [#gpu.thread<y>, #gpu.thread<x>]}}
          scf.forall (%i, %j) in (4, 4) {{
            %x = memref.load %own[%j, %i] : memref<4x4xi32>
            memref.store %x, {x}[%i, %j] : {ANY}
          }} {{mapping = [#gpu.thread<y>, #gpu.thread<x>]}}
        }} {{mapping = [#gpu.block<x>]}}""")
        a[...] = a.T.copy()

    def swaps(self):
        (x, a), (y, b), last = self.view(), self.view(), next(self.names)
        self.lines.append(f"""{last}:2 = scf.for %i = %c0 to %three step %c1 iter_args(%x = {x}, %y = {y}) -> ({ANY}, {ANY}) {{
          %element = memref.load %x[%i, %c2] : {ANY}
          memref.store %element, %y[%c1, %i] : {ANY}
          scf.yield %y, %x : {ANY}, {ANY} }}
        linalg.fill ins({self.define("arith.constant 5 : i32")} : i32) outs({last}#0 : {ANY})""")  # noqa: E501
        for i in range(3):
            b[1, i] = a[i, 2]
            a, b = b, a
        a[...] = 5

    def halving(self):
        x, a = self.view()
        self.lines.append(f"""scf.while : () -> () {{
          %x = memref.load {x}[%c1, %c2] : {ANY}
          %one = arith.constant 1 : i32
          %more = arith.cmpi ugt, %x, %one : i32
          scf.condition(%more)
        }} do {{
          %x = memref.load {x}[%c1, %c2] : {ANY}
          %eight = arith.constant 8 : i32
          %less = arith.shrui %x, %eight : i32
          memref.store %less, {x}[%c1, %c2] : {ANY}
          memref.store %x, {x}[%c0, %c0] : {ANY}
          scf.yield }}""")
        while (bits := int(a[1, 2]) % 2**32) > 1:
            a[0, 0], a[1, 2] = a[1, 2], bits >> 8
