"""The passes on the example models, beside MLIR's own, and on random models."""

import random
import re

import pytest
from model_text import FOLD, FUSE, GENERALIZE
from random_models import random_fusions, random_model, random_passes
from schedule_judge import RIGHT, UNDECIDED, WRONG, judge
from schedule_support import RUN_SCRIPT, outline
from support import mlir_each

import tilefuse_nb as tfn

EXAMPLES = ("attention", "conv_block", "embedding", "layernorm", "mlp", "quantized_matmul")


def loops_of_generics(text):
    return [kinds.replace('"', "") for kinds in re.findall(r"iterator_types = \[(.*?)\]", str(text))]


@pytest.mark.parametrize("lines", [[FUSE], [FOLD], [GENERALIZE, FOLD, FUSE]], ids=["fuse", "fold", "all"])
def test_the_examples_come_out_as_in_mlir(lines):
    ours = [tfn.example(name).transform("\n".join(lines)) for name in EXAMPLES]
    theirs = mlir_each([program.export() for program in ours], *RUN_SCRIPT)
    for name, program, text in zip(EXAMPLES, ours, theirs):
        mine, mlirs = loops_of_generics(program), loops_of_generics(text)
        # Alone, MLIR's fusion keeps the dimensions of size 1 that it expands ops by.
        assert len(mine) == len(mlirs) if lines == [FUSE] else sorted(mine) == sorted(mlirs), name


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_examples_keep_their_values(name):
    model = tfn.example(name)
    assert tfn.check(model, model.transform(f"{FUSE}\n{FOLD}"))


def test_layernorm_goes_from_thirteen_generics_to_four():
    model = tfn.example("layernorm")
    assert [outline(program).count("generic") for program in (model, model.transform(FUSE))] == [13, 4]


def test_each_single_rewrite_leaves_a_whole_program():
    model = tfn.example("attention")
    rewrites = model.transform(FUSE).steps[-1].rewrites
    assert len(rewrites) > 2
    assert all(tfn.check(model, tfn.parse(str(rewrite.program))) for rewrite in rewrites)


@pytest.mark.parametrize("script", [lambda source, text: random_passes(source), random_fusions], ids=["pass", "fusion"])
def test_random_models_end_right_or_refused(script):
    outcomes = []
    for seed in range(24):
        source = random.Random(seed)
        payload = random_model(source)
        steps = iter(script(source, payload.text))
        case = judge(payload.text, lambda program, steps=steps: next(steps, None), payload.inputs(9))
        assert case.outcome not in (WRONG, UNDECIDED), f"seed {seed}\n{case}"
        outcomes.append(case.outcome)
    assert outcomes.count(RIGHT) > 16
