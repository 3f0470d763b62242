"""A job that is still going: its progress, its ETA and its hangs."""
