"""The finding that each of the planted memory problems should get."""

from pathlib import Path

SCRIPT = Path(__file__).parent / "memory" / "scripts" / "memory_problems.py"
KINDS = ("memory-growth", "worker-memory", "out-of-memory")
EXPECTED = {
    "kept_features": ("memory-growth", None),
    "metric_with_graph": ("memory-growth", None),
    "hook_that_keeps": ("memory-growth", None),
    "replay_buffer": ("memory-growth", None),
    "sample_cache": ("memory-growth", None),
    "list_of_names": ("worker-memory", None),
    "summed_in_validation": ("out-of-memory", "growth"),
    "large_batch": ("out-of-memory", "step"),
    "long_batch": ("out-of-memory", "long batch"),
    "validation_at_once": ("out-of-memory", "validation"),
}
