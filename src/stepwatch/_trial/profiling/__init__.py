"""Inside a trial of `explain`: the frameworks' own profilers, and when they run."""
