"""A profiler's trace, from its events to the time and memory of each line and operator."""
