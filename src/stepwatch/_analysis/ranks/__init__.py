"""The processes of a run: their attempts, their fates, and who waits for whom."""
