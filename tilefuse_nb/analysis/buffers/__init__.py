"""Memory: where tensors live, and which accesses to memrefs must keep their order."""
