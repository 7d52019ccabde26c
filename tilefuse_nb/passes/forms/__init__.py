"""One op in another form: named or generic, in parts, flat, transposed, or with a destination."""
