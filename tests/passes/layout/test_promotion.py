"""A tile that reads an operand whole has no slice of it, and yet promote_tensor copies it where MLIR does."""

import pytest
from sample_payloads import layer, matmul
from schedule_support import apply, outline, right

ROWS = "%t, %l = tile_using_forall $mm tile_sizes [4]"
COPY = "alloc_tensor materialize_in_destination"


def test_a_later_promotion_changes_no_earlier_step():
    script = ROWS + '; %slices = match ops{["tensor.extract_slice"]} in %l; %b = get_operand %t[1]'
    alone, followed = apply(layer(), script), apply(layer(), script + "; promote_tensor %b")
    assert len(alone.steps[-2].handles["%slices"]) == 2  # of the rows of the input and of the output
    assert [step.handles for step in followed.steps[:-1]] == [step.handles for step in alone.steps]
    assert str(followed.steps[-2].program) == str(alone)


@pytest.mark.parametrize(
    ("promotions", "copies"),
    [
        ("%b = get_operand %t[1]; promote_tensor %b", 1),
        ("%both = get_operand %t[0, 1]; promote_tensor %both", 2),
        ("%a = get_operand %t[0]; %b = get_operand %t[1]; %both = merge_handles %a, %b; promote_tensor %both", 2),
        ("%b = get_operand %t[1]; foreach %b { ^bb0(%one):; promote_tensor %one }", 1),
        ("%b = get_operand %t[1]; %g = generalize %t; promote_tensor %b", 1),
    ],
)
def test_a_whole_operand_is_copied_in_the_loop(promotions, copies):
    loop = outline(right(matmul(), f"{ROWS}; {promotions}")).partition("forall")[2]
    assert loop.count(COPY) == copies


def test_an_operand_of_an_untiled_op_is_copied_before_the_loop():
    program = right(matmul(), f"%b = get_operand $mm[1]; promote_tensor %b; {ROWS}")
    assert COPY in outline(program).partition("forall")[0]
