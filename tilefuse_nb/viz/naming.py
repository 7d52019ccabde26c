"""Finding what the user means by `%p` or `matmul`."""

from __future__ import annotations

from tilefuse_nb.analysis.symbol_table import function_of
from tilefuse_nb.errors import Error, did_you_mean
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.viz.pages import Page
from tilefuse_nb.viz.subject import Subject
from tilefuse_nb.viz.views.memory import tensor_name
from tilefuse_nb.viz.wording import listed


def _not_found(what: str, name: str, known: list[str]) -> Error:
    known = list(dict.fromkeys(known))
    return Error(f"there is no {what} `{name}`", hint=did_you_mean(name, known) or f"Use one of {listed(known, 12)}.")


def op_named(page: Page, name: str | None, function: Op | None) -> int | None:
    if not (subject := page.subject) or not (matches := ops_named(subject, name, function)):
        return None
    return subject.ops.index(subject.most_telling(among=matches))


def ops_named(subject: Subject, name: str | None, function: Op | None) -> list[Op]:
    """An op goes by its own name, and by its result's in this program or in the original."""
    if not (ops := [op for op in subject.ops if not function or function_of(op) is function]):
        return []

    def names(op: Op) -> list[str]:
        results = [*subject.original_results(op), *op.results]
        return [*(str(result).partition("#")[0] for result in results), subject.result_name(op), op.title]

    wanted = {name, f"%{name}", f"linalg.{name}", f"tensor.{name}"}
    if not (matches := [op for op in ops if name is None or wanted & set(names(op))]):
        raise _not_found("op", str(name), [known for op in ops for known in names(op)[-2:]])
    return matches


def tensor_named(page: Page, name: str) -> int | None:
    """Its place among the op's operands or, for the memory view, among the kernel's accesses, which go by their
    buffers' names too.
    """
    subject, op = page.subject, page.op
    if not subject or not op:
        return None
    try:
        if page.choice.view == "memory":
            accesses = page.book.accesses(subject, function_of(op))
            order = sorted(range(len(accesses)), key=lambda number: accesses[number].op is not op)
            names = {number: [tensor_name(subject, accesses[number]), accesses[number].name] for number in order}
        else:
            names = {n: [subject.access_name(op, access)] for n, access in enumerate(subject.trace(op).accesses)}
    except Error:
        return None  # the view will say why
    for number, known in names.items():
        if {name, f"%{name}"} & set(known):
            return number
    raise _not_found("tensor", str(name), [known[0] for known in names.values()])
