"""The spans that adapters share, each with the phases inside which it stays silent."""

from stepwatch._recorder import names
from stepwatch._recorder.hot_types import WAKES_NO_RUN
from stepwatch._runfile import phases

# A transform may be a module, and a dataset may convert tensors or cache them on disk.
_OPAQUE = names.DATA | names.COMPILE | names.CHECKPOINT
_MODEL = names.GENERATES | names.FORWARD | names.BACKWARD | names.COMPUTE

DATA = names.automatic(phases.DATA, names.DATA, _OPAQUE)
TRANSFER = names.automatic(
    phases.TRANSFER, names.TRANSFER, _OPAQUE | _MODEL | names.OPTIMIZER | names.TRANSFER
)
# Activation checkpointing runs forward again inside backward; a closure runs it in the optimizer.
FORWARD = names.automatic(phases.FORWARD, names.FORWARD, _OPAQUE | _MODEL)
COMPUTE = names.automatic(phases.COMPUTE, names.COMPUTE, _OPAQUE | _MODEL | names.OPTIMIZER)
# A trainer's own step: one that PyTorch's adapter may split, and one that can't be split.
TRAINERS_STEP = names.automatic(phases.COMPUTE, names.TRAINERS_STEP, _OPAQUE)
FUSED_STEP = names.automatic(phases.COMPUTE, names.TRAINERS_STEP | names.COMPUTE, _OPAQUE)
FUSED_FETCH = names.automatic(phases.COMPUTE, names.DATA, _OPAQUE)  # part of a wait is no figure
BACKWARD = names.automatic(phases.BACKWARD, names.BACKWARD, _OPAQUE | names.BACKWARD)
OPTIMIZER = names.automatic(phases.OPTIMIZER, names.OPTIMIZER, _OPAQUE | names.OPTIMIZER)
# Optimizer time around the step itself, such as unscaling gradients.
AROUND_OPTIMIZER = names.automatic(phases.OPTIMIZER, 0, _OPAQUE | names.OPTIMIZER)
SYNC = names.automatic(phases.SYNC, names.SYNC, _OPAQUE)
COMPILE = names.automatic(phases.COMPILE, names.COMPILE, names.COMPILE | names.DATA)
CAPTURE = names.automatic(phases.COMPILE, 0, _OPAQUE | _MODEL)  # of a graph; its calls are recorded
CHECKPOINT = names.automatic(phases.CHECKPOINT, names.CHECKPOINT, _OPAQUE | _MODEL)
VALIDATION = names.automatic(phases.VALIDATION, names.VALIDATION, names.VALIDATION)
ROLLOUT = names.automatic(phases.ROLLOUT, names.ROLLS_OUT, _OPAQUE)
GENERATE = names.automatic(phases.GENERATE, names.GENERATES, _OPAQUE | names.GENERATES)
PROMPT = names.automatic(phases.PROMPT, 0, _OPAQUE)
# A model that scores or is referred to gets no `forward` of its own.
REWARD = names.automatic(phases.REWARD, names.REWARDS | names.FORWARD, _OPAQUE)
REFERENCE = names.automatic(phases.REFERENCE, names.FORWARD, _OPAQUE | _MODEL)
# A worker that only steps environments makes no other mark, and its recorder stays asleep.
ENVIRONMENT = names.automatic(
    phases.ENVIRONMENT, names.ENVIRONMENT, _OPAQUE | names.ENVIRONMENT | WAKES_NO_RUN
)
MARK_IN_LOOP = names.automatic(None, 0, _OPAQUE | _MODEL | names.OPTIMIZER)
# A framework's own loop that is neither training nor known to be validation.
PREDICTION = names.automatic(phases.OTHER, names.DATA, _OPAQUE | _MODEL | names.VALIDATION)
LOAD = names.automatic(phases.LOAD, names.DATA, names.DATA)
