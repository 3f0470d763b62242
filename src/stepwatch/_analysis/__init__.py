"""Pure functions of recorded data: booking, steps, epochs and statistics."""
