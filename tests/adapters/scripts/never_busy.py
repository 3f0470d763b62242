"""For a script that makes its own reports, what the fixture of this name does for a test."""

from stepwatch._findings import thresholds

thresholds.BUSY_MACHINE = float("inf")
