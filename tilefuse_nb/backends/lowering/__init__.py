"""From ops on tensors to loops of loads and stores. Both compiled backends start from these."""
