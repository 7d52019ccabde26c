"""Loops over blocks, warps and threads. Start with fuse_and_hoist.py."""
