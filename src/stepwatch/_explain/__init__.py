"""`explain`: from a trial or a trace to lines, operators, memory and rewrites."""
