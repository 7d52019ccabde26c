"""Blocks that `cf.br` and `cf.cond_br` join, raised back to scf. This undoes --convert-scf-to-cf.

A region is first read as one list of ops, with an op for each label. Each loop must have one way in and one way out,
and the two sides of any other branch must meet again.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from tilefuse_nb import limits
from tilefuse_nb.errors import Error
from tilefuse_nb.ir.dialects.scalar import AddIOp, CmpIOp, ConstantOp, XOrIOp
from tilefuse_nb.ir.dialects.scf import ForOp, IfOp, YieldOp
from tilefuse_nb.ir.dialects.scf_lowered import ConditionOp, WhileOp
from tilefuse_nb.ir.fields import Attr, Operands, OptionalOperand
from tilefuse_nb.ir.interfaces import Terminator, constant_value
from tilefuse_nb.ir.nodes import Block, Op, Value
from tilefuse_nb.ir.text.cursor import Cursor
from tilefuse_nb.ir.text.formats import Format, unwritten
from tilefuse_nb.ir.text.reader import LabelOp, several_blocks
from tilefuse_nb.ir.types import I1
from tilefuse_nb.ir.verifier import expect_types, invalid, types_of


def _read_successor(cursor: Cursor, op: BranchOp, group: str) -> None:
    def arguments(inner: Cursor) -> None:
        op.set(group, values := inner.values())
        inner.expect(":")
        at = inner.next
        inner.check_types(values, inner.types(), at)

    op.labels += (cursor.take("LABEL", "a block, such as `^bb1`").text,)
    if cursor.next.text == "(":
        cursor.parenthesized(arguments)


def _read_conditional(cursor: Cursor, op: BranchOp) -> None:
    op.condition = cursor.value()
    if cursor.accept("weights"):
        cursor.take()
    for group in ("first", "second"):
        cursor.expect(",")
        _read_successor(cursor, op, group)


class BranchOp(Op):
    name = "cf.br"
    format = Format("{} attributes", unwritten(lambda cursor, op: _read_successor(cursor, op, "first")))
    condition: OptionalOperand
    first: Operands  # the arguments for each label
    second: Operands
    labels: Attr[tuple[str, ...]] = Attr(())


class ConditionalBranchOp(BranchOp):
    name = "cf.cond_br"
    format = Format("{} attributes", unwritten(_read_conditional))


BRANCHES: dict[str, type[Op]] = {kind.name: kind for kind in (BranchOp, ConditionalBranchOp)}


@dataclass(eq=False)
class _Node:
    """A basic block. `end` is a branch, or the region's terminator."""

    number: int
    start: Op
    arguments: list[Value]
    ops: list[Op] = field(default_factory=list)
    successors: list[_Node] = field(default_factory=list)
    predecessors: list[_Node] = field(default_factory=list)
    is_raised: bool = False

    @property
    def end(self) -> Op:
        return self.ops[-1]


class _Edge(NamedTuple):
    target: _Node | None  # None: out of the region
    values: list[Value]


def raise_branches(module: Op) -> None:
    blocks = dict.fromkeys(op.block for op in module.walk() if isinstance(op, BranchOp | LabelOp))
    for block in blocks:
        _Raising(_nodes_of(block)).follow_all(block)
    for op in module.walk() if blocks else ():
        if hidden := next((value for value in op.operands if not value.is_visible_at(op)), None):
            raise invalid(op, f"uses {hidden}, which is not defined on every way to it")


def _nodes_of(block: Block) -> list[_Node]:
    """Takes the ops out of the block."""
    ops = list(block)
    nodes, named = [_Node(0, ops[0], [])], dict[str, _Node]()
    for op in ops:
        op.detach()
        if isinstance(op, LabelOp):
            nodes.append(_Node(len(nodes), op, op.results))
            if named.setdefault(op.label, nodes[-1]) is not nodes[-1]:
                raise Error("two blocks have this name", op.location, "Give this one another.")
        elif nodes[-1].ops and isinstance(nodes[-1].end, BranchOp | Terminator):
            raise invalid(nodes[-1].end, "must be the last op of its block")
        else:
            nodes[-1].ops.append(op)
    for node in nodes:
        if not node.ops:
            raise several_blocks(node.start.location)
        if isinstance(branch := node.end, BranchOp):
            if branch.condition:
                expect_types(branch, "a condition", [branch.condition], [I1])
            for label, values in zip(branch.labels, (branch.first, branch.second)):
                if label not in named:
                    raise invalid(branch, f"goes to {label}, which is not a block of this region")
                expect_types(branch, f"arguments for {label}", values, types_of(named[label].arguments))
                node.successors.append(named[label])
                named[label].predecessors.append(node)
    return nodes


def _post_dominators(nodes: list[_Node]) -> list[int]:
    """For each block, a bit for each block that every way from it to the end goes through."""
    found, has_changed = [-1] * len(nodes), True
    while has_changed:
        has_changed = False
        for node in reversed(nodes):
            common = -1 if node.successors else 0
            for successor in node.successors:
                common &= found[successor.number]
            has_changed |= found[node.number] != common | 1 << node.number
            found[node.number] = common | 1 << node.number
    return found


def _loop_at(header: _Node) -> set[_Node]:
    """The blocks from which a jump back to this one can be reached."""
    pending = [node for node in header.predecessors if node.number >= header.number]
    loop = {header} if pending else set()
    for node in pending:
        if node not in loop:
            loop.add(node)
            pending += node.predecessors
    return loop


def _with_arguments_for(values: list[Value]) -> Block:
    return Block((value.type, value.name) for value in values)


def _replace_within(block: Block, old: list[Value], new: list[Value]) -> None:
    for value, replacement in zip(old, new):
        value.replace_with(replacement, lambda user: bool(user.ancestor_in(block)))


class _Raising:
    def __init__(self, nodes: list[_Node]) -> None:
        self.nodes, self.depth = nodes, 0
        self.after = _post_dominators(nodes)
        self.by_after = {bits: node for node, bits in zip(nodes, self.after)}

    def follow_all(self, block: Block) -> None:
        self._follow(_Edge(self.nodes[0], []), block, None)
        for node in self.nodes:
            if not node.is_raised:
                raise several_blocks(node.start.location)

    def _follow(self, edge: _Edge, into: Block, stop: _Node | None) -> list[Value]:
        """Move the ops up to `stop` into a block, and return what `stop` is given."""
        self.depth += 1
        while (node := edge.target) is not stop:
            if not node or node.is_raised or self.depth > limits.NESTING:
                raise several_blocks((node or stop or self.nodes[-1]).start.location)
            if loop := _loop_at(node):
                edge = self._raise_loop(node, loop, edge.values, into)
            else:
                self._enter(node, edge.values, into)
                edge = self._leave(node, into)
        self.depth -= 1
        return edge.values

    def _enter(self, node: _Node, values: list[Value], into: Block) -> None:
        if node.is_raised:
            raise several_blocks(node.start.location)
        node.is_raised = True
        for argument, value in zip(node.arguments, values):
            argument.replace_with(value)
        for op in node.ops[:-1] if node.successors else node.ops:
            into.insert(op)

    def _edge(self, node: _Node, side: int) -> _Edge:
        """The branch gives up its operands, so that they do not count as uses."""
        branch = node.end
        assert isinstance(branch, BranchOp)
        values = (branch.first, branch.second)[side]
        branch.set(("first", "second")[side], [])
        return _Edge(node.successors[side], values)

    def _condition(self, node: _Node) -> Value:
        condition = node.end.operands[0]
        node.end.set("condition", [])
        return condition

    def _leave(self, node: _Node, into: Block) -> _Edge:
        if len(node.successors) < 2:
            return self._edge(node, 0) if node.successors else _Edge(None, [])
        if not (join := self.by_after.get(self.after[node.number] & ~(1 << node.number))):
            raise several_blocks(node.end.location)
        op = into.insert(IfOp(condition=self._condition(node), location=node.end.location))
        for side in (0, 1):
            op.add_region(branch := Block())
            branch.insert(YieldOp(yielded=self._follow(self._edge(node, side), branch, join), location=op.location))
        return _Edge(join, [op.add_result(argument.type, argument.name) for argument in join.arguments])

    def _raise_loop(self, header: _Node, loop: set[_Node], inits: list[Value], into: Block) -> _Edge:
        exits = [(node, side) for node in loop for side, next in enumerate(node.successors) if next not in loop]
        if len(exits) != 1:
            raise several_blocks(header.start.location)
        ((last, out),), before, after = exits, _with_arguments_for(header.arguments), Block()
        op = into.insert(WhileOp(inits=inits, regions=[before, after], location=last.end.location))
        self._enter(header, before.arguments, before)
        if last is not header:
            self._enter(last, self._follow(self._leave(header, before), before, last), before)
        goes_on = self._condition(last)
        if out == 0:
            true = before.insert(ConstantOp(value=True, location=op.location)).add_result(I1, "true")
            goes_on = before.insert(XOrIOp(inputs=[goes_on, true], location=op.location)).add_result(I1, "goes_on")
        after.insert(YieldOp(yielded=self._follow(self._edge(last, 1 - out), after, header), location=op.location))
        before.insert(test := ConditionOp(condition=goes_on, location=op.location))
        if not _raise_for(op):
            test.forwarded = escaping = list(_used_outside(before))
            _replace_within(after, escaping, [after.add_argument(value.type, value.name) for value in escaping])
            for value in escaping:
                value.replace_with(op.add_result(value.type, value.name), lambda user: not user.ancestor_in(before))
        return self._edge(last, out)


def _used_outside(block: Block) -> Iterator[Value]:
    values = (*block.arguments, *(result for op in block for result in op.results))
    return (value for value in values if not all(user.ancestor_in(block) for user in value.users))


def _raise_for(loop: WhileOp) -> bool:
    """If all that the loop tests is `i < upper`, and it ends with `i + step`, it becomes an scf.for."""
    (before, body), test = loop.regions, loop.body.terminator
    compare = test.operands[0].made_by(CmpIOp)
    if not compare or list(before) != [compare, test] or compare.predicate not in ("slt", "ult"):
        return False
    variable, upper = compare.inputs
    if variable.owner is not before or len(compare.result.users) > 1 or not all(map(loop.encloses, variable.users)):
        return False
    advance = body.yielded[number := variable.number].made_by(AddIOp)
    if not advance or advance.inputs[0] is not variable:
        return False
    step = advance.inputs[1]
    if not (upper.is_visible_at(loop) and step.is_visible_at(loop)):
        return False
    if (stride := constant_value(step)) is not None and stride <= 0:
        return False

    def others(values: list[Value]) -> list[Value]:
        return values[:number] + values[number + 1 :]

    carried = [variable, *others(before.arguments)]
    _replace_within(body, carried, [body.add_argument(value.type, value.name) for value in carried])
    body.terminator.set("yielded", others(body.yielded))
    counted = ForOp(lower=[loop.inits[number]], upper=[upper], step=[step], inits=others(loop.inits))
    counted.is_unsigned, counted.location = compare.predicate == "ult", loop.location
    loop.block.insert(counted, loop).add_region(loop.regions.pop())
    loop.erase()
    for value in carried[1:]:
        value.replace_with(counted.add_result(value.type, value.name))
    if not advance.result.users:
        advance.erase()
    return True
