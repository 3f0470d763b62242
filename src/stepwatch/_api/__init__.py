"""Wiring: the public functions that join the recorder to the reports."""
