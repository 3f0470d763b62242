"""The built-in phases."""

from collections.abc import Mapping

STARTUP = "startup"
COMPILE = "compile"
DATA = "data"
TRANSFER = "transfer"
FORWARD = "forward"
BACKWARD = "backward"
OPTIMIZER = "optimizer"
COMPUTE = "compute"
SYNC = "sync"
ROLLOUT = "rollout"
POLICY, ENVIRONMENT = "policy", "environment"  # the two parts of a rollout
GENERATE, REWARD, REFERENCE = "generate", "reward", "reference"  # those of a language model's
PROMPT = "prompt"  # the part of generating that reads it; the rest is decoding
VALIDATION = "validation"
CHECKPOINT = "checkpoint"
PAUSED = "paused"
SHUTDOWN = "shutdown"
OTHER = "other"
UNRECORDED = "unrecorded"
LOAD = "load"  # a loader worker making one batch, beside the loop

MODEL_WORK = (FORWARD, BACKWARD, OPTIMIZER, COMPUTE)
NOT_TRAINING = (ROLLOUT, VALIDATION, CHECKPOINT, COMPILE, PAUSED)  # no part of a step
UNCLAIMED = (STARTUP, SHUTDOWN, OTHER)
BUILT_IN = (
    *(STARTUP, COMPILE, DATA, TRANSFER, *MODEL_WORK, SYNC),
    *(ROLLOUT, GENERATE, VALIDATION, CHECKPOINT, PAUSED, SHUTDOWN, OTHER, UNRECORDED),
)

Path = tuple[str, ...]


def order(name: str) -> float:
    """Returns a sort key: built-in phases in their order, and the user's after the model's."""
    return BUILT_IN.index(name) if name in BUILT_IN else BUILT_IN.index(ROLLOUT) - 0.5


def by_phase(own_times: Mapping[Path, float]) -> dict[str, float]:
    """Returns the seconds that are booked to each phase, in order."""
    booked: dict[str, float] = {}
    for path, seconds in own_times.items():
        phase = booked_phase(path)
        booked[phase] = booked.get(phase, 0.0) + seconds
    observed = [name for name, seconds in booked.items() if seconds or name not in UNCLAIMED]
    return {name: booked[name] for name in sorted(observed, key=order)}


def booked_path(path: Path) -> Path:
    """A path cut off at the phase that its time belongs to."""
    if PAUSED in path:
        return (PAUSED,)
    for depth, name in enumerate(path):
        if name == REFERENCE and depth:  # outside a rollout, it is a part of forward
            return path[:depth]
        if name in (ROLLOUT, GENERATE, VALIDATION, CHECKPOINT):
            return path[: depth + 1]
    return path or (OTHER,)


def booked_phase(path: Path) -> str:
    return booked_path(path)[-1]
