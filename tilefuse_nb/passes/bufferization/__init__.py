"""From tensors to buffers, and rewrites of programs on buffers. Start at one_shot.py."""
