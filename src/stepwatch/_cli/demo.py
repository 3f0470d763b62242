"""`stepwatch demo`."""

from __future__ import annotations

import importlib.util

import click


@click.command()
def demo() -> None:
    """Train a small network with a slow loader, and show its report."""
    if importlib.util.find_spec("sklearn") is None:
        raise click.UsageError("the demo needs scikit-learn's digits: pip install scikit-learn")
    from stepwatch._cli import demo_job

    demo_job.main()
