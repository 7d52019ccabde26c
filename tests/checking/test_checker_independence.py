"""The checker is there to find the prover's mistakes too, so its verdicts may not change when the prover lies."""

import pytest
from interpreter_support import check, edited, function

from tilefuse_nb.analysis import bounds

NEGATED = function("%x: <8xf32>", "%r = arith.negf %x : <8xf32>", "%r : <8xf32>")
READS = """%at = arith.muli %t, %c2 : index
  %from = affine.apply @(t) -> (FROM)@(%t)
  %pair = tensor.extract_slice %out[%from] [2] [1] : <8xf32> to <2xf32>
  %done = arith.negf %pair : <2xf32>"""
FILLS = """%at = arith.muli %t, %c2 : index
  %from = affine.apply @(t) -> (FROM)@(%t)
  %pair = tensor.extract_slice %out[%from] [2] [1] : <8xf32> to <2xf32>
  %done = scf.for %k = %c0 to END step %c1 iter_args(%so_far = %pair) -> <2xf32> {
    %i = arith.addi %at, %k : index
    %one = tensor.extract_slice %x[%i] [1] [1] : <8xf32> to <1xf32>
    %minus = arith.negf %one : <1xf32>
    %more = tensor.insert_slice %minus into %so_far[%k] [1] [1] : <1xf32> into <2xf32>
    scf.yield %more : <2xf32>
  }"""
NEXT, OWN = "(2 * t + 2) mod 8", "(2 * t) mod 8"
INSERT = "insert_slice %done into %out[%at] [2] [1] : <2xf32> into <8xf32>"


def in_parallel(body):
    head = "%r = scf.forall (%t) in (4) shared_outs(%out = %x) -> <8xf32>"
    return function(
        "%x: <8xf32>", f"{head} {{ {body}\nscf.forall.in_parallel {{ tensor.parallel_{INSERT} }} }}", "%r : <8xf32>"
    )


def in_order(body):
    head = "%r = scf.for %t = %c0 to %c4 step %c1 iter_args(%out = %x) -> <8xf32>"
    return function(
        "%x: <8xf32>", f"{head} {{ {body}\n%new = tensor.{INSERT}\nscf.yield %new : <8xf32> }}", "%r : <8xf32>"
    )


@pytest.fixture(params=[None, True, False], ids=["honest", "always yes", "always no"], autouse=True)
def prover(request, monkeypatch):
    if request.param is not None:
        monkeypatch.setattr(bounds._Prover, "nonnegative", lambda self, goal: request.param)


def test_a_read_of_the_next_tile_races():
    racy = in_parallel(edited(READS, "FROM", NEXT))
    assert check(racy, racy).findings[0].kind == "race"
    assert check(NEGATED, in_parallel(edited(READS, "FROM", OWN)))


def test_a_read_through_a_branch_races():
    branch = """%true = arith.constant true
    %seen = scf.if %true -> <8xf32> { scf.yield %out : <8xf32> } else { scf.yield %x : <8xf32> }
    %pair = tensor.extract_slice %seen"""
    racy = in_parallel(edited(READS, "FROM", NEXT, "%pair = tensor.extract_slice %out", branch))
    assert check(racy, racy).findings[0].kind == "race"


def test_another_tile_as_a_destination_races_only_if_some_of_it_stays():
    assert check(NEGATED, in_parallel(edited(FILLS, "FROM", NEXT, "END", "%c2")))
    racy = in_parallel(edited(FILLS, "FROM", NEXT, "END", "%c1"))
    assert check(racy, racy).findings[0].kind == "race"


def test_a_loop_sees_what_its_earlier_trips_wrote():
    """The last trip reads the first pair, which by then is what the first trip made of the second."""
    both = [
        build(edited(READS, "FROM", NEXT, "slice %out", f"slice {source}"))
        for build, source in [(in_order, "%x"), (in_order, "%out")]
    ]
    (finding,) = check(*both).findings
    assert finding.element == (6,) and finding.actual == finding.inputs[0][2]
