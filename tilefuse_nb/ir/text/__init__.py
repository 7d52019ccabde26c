"""MLIR's text: lexer.py, syntax.py and reader.py read it, printer.py writes it, and formats.py serves both."""
