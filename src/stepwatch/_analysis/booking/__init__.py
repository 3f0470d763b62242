"""One process's records as phases, steps and epochs."""
