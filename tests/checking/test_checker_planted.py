"""The checker catches every planted fault that does damage."""

from planted_faults import FAULTS, plant


def test_every_fault_that_does_damage_is_caught():
    caught = set()
    for seed in range(20):
        for name, harm, said, program in plant(seed):
            assert said != "same" or harm == "harmless", f"seed {seed}: missed {name} in\n{program}"
            caught |= {name} if harm != "harmless" and said != "cannot tell" else set()
    assert caught == {fault.__name__ for fault in FAULTS}
