"""Small models, written as index notation."""

import re

FUSE, FOLD, GENERALIZE = (
    f'apply_registered_pass "linalg-{name}" to %root'
    for name in ("fuse-elementwise-ops", "fold-unit-extent-dims", "generalize-named-ops")
)


def tensor(shape):
    return f"tensor<{''.join(f'{size}x' for size in shape)}f32>"


class Model:
    """`Model(x=(4, 6))` takes %x. A result starts from an argument of its own, %NAME_start, unless one is named."""

    def __init__(self, **arguments):
        self.shapes, self.arguments, self.lines = dict(arguments), list(arguments), []

    def typed(self, *names):
        return f"{', '.join(f'%{name}' for name in names)} : {', '.join(tensor(self.shapes[name]) for name in names)}"

    def add(self, name, shape, text):
        self.shapes[name] = shape
        self.lines.append(f"%{name} = {text}")
        return self

    def generic(self, formula, shape, body, start=None):
        """As in `generic("s[i] <- x[i, j]", [4], "arith.addf %a, %out")`. The inputs' elements are %a, %b and %c."""
        (name, written), *ins = re.findall(r"(\w+)\[(.*?)\]", formula)
        loops = sorted(set(re.findall(r"\b[i-n]\b", formula)))
        rows = [*(row for _, row in ins), written]
        maps = ", ".join(f"affine_map<({', '.join(loops)}) -> ({row})>" for row in rows)
        kinds = ", ".join('"parallel"' if loop in written else '"reduction"' for loop in loops)
        if not start:
            start = f"{name}_start"
            self.shapes[start] = shape
            self.arguments.append(start)
        *before, last = body.split(";")
        text = f"""linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}
            ins({self.typed(*(source for source, _ in ins))}) outs({self.typed(start)}) {{
          ^bb0({"".join(f"%{element}: f32, " for element in "abc"[: len(ins)])}%out: f32):
            {" ".join(before)}
            %new = {last} : f32
            linalg.yield %new : f32
          }} -> {tensor(shape)}"""
        return self.add(name, shape, text)

    def reshape(self, name, source, groups, shape):
        types = f"{tensor(self.shapes[source])} into {tensor(shape)}"
        if len(shape) < len(self.shapes[source]):
            return self.add(name, shape, f"tensor.collapse_shape %{source} {groups} : {types}")
        return self.add(name, shape, f"tensor.expand_shape %{source} {groups} output_shape {list(shape)} : {types}")

    def returning(self, *names):
        parameters = ", ".join(map(self.typed, self.arguments))
        header = f"func.func @main({parameters}) -> ({', '.join(tensor(self.shapes[name]) for name in names)}) {{"
        return "\n".join([header, *self.lines, f"return {self.typed(*names)}", "}"])
