"""Statements as C++ text: what the CPU's source and CUDA's have in common."""
