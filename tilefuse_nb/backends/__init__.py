"""From IR to C++ or CUDA text, and the thin launchers that run it. Start with lowering/statements.py."""
