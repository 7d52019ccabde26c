"""Highlighting for MLIR: a Pygments lexer and a JupyterLab extension, which read one table of tokens."""
