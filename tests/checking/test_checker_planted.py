"""The checker catches every planted fault that does damage."""

from planted_faults import FAULTS, LOWERED_FAULTS, plant, plant_lowered


def test_every_fault_that_does_damage_is_caught():
    caught = set()
    for seed in range(20):
        for name, harm, said, program in plant(seed):
            assert said != "same" or harm == "harmless", f"seed {seed}: missed {name} in\n{program}"
            caught |= {name} if harm != "harmless" and said != "cannot tell" else set()
    assert caught == {fault.__name__ for fault in FAULTS}


def test_so_is_every_fault_in_what_mlir_has_vectorized_or_bufferized():
    caught = set()
    for seed, name, harm, said, program in plant_lowered([25, 32, 59, 62, 64, 71]):
        assert (said == "same") == (harm == "harmless") and said != "cannot tell", f"seed {seed}: {name} in\n{program}"
        caught |= {name} if harm != "harmless" else set()
    assert caught == {fault.__name__ for fault in LOWERED_FAULTS}
