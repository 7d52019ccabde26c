"""Finding what the user means by `%p` or `matmul`."""

from __future__ import annotations

from tilefuse_nb.analysis.registers import with_mask
from tilefuse_nb.errors import Error, did_you_mean
from tilefuse_nb.ir.dialects.func import FuncOp
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.viz.pages import Page
from tilefuse_nb.viz.subject import Subject, short_title
from tilefuse_nb.viz.wording import listed


def _not_found(what: str, name: str, known: list[str]) -> Error:
    known = list(dict.fromkeys(known))
    return Error(f"there is no {what} `{name}`", hint=did_you_mean(name, known) or f"Use one of {listed(known, 12)}.")


def op_named(page: Page, name: str | None, function: FuncOp | None) -> int | None:
    if not (subject := page.subject) or not (matches := ops_named(subject, name, function)):
        return None
    return subject.ops.index(subject.most_telling(among=matches))


def ops_named(subject: Subject, name: str | None, function: FuncOp | None) -> list[Op]:
    """An op goes by its own name, and by its result's in this program or in the original."""
    if not (ops := [op for op in subject.ops if not function or op.enclosing(FuncOp) is subject.own(function)]):
        return []

    def names(op: Op) -> list[str]:
        results = [*subject.original_results(op), *with_mask(op).results]
        return [*(str(result).partition("#")[0] for result in results), subject.result_name(op), op.title]

    if not (matches := [op for op in ops if name is None or {name, f"%{name}"} & {short_title(op), *names(op)}]):
        raise _not_found("op", str(name), [known for op in ops for known in names(op)[-2:]])
    return matches


def tensor_named(page: Page, name: str) -> int | None:
    """Its number in the page's view."""
    try:
        names = page.view.tensor_names(page)
    except Error:
        return None  # the view will say why
    for number, known in names.items():
        if {name, f"%{name}"} & set(known):
            return number
    raise _not_found("tensor", str(name), [known[0] for known in names.values()])
