"""Facts about IR, found without running it."""
