"""What a record says besides "the thread is now in this phase". The numbers are the format."""

MOVE = 0

# A loader that an adapter watches. The subject is the pass: one walk over the loader.
PASS = 1  # value: the loader's number
FETCH = 2
BATCH = 3  # value: the batch's size
EXHAUSTED = 4

# Work on the model, from which steps and validation are inferred.
FORWARD = 5  # subject and value: see `pack_call`
FORWARD_END = 6
BACKWARD = 7  # value: RETURNS_GRADIENTS, if they are not added to the parameters' own
UPDATE = 8  # value: the optimizer's identity
ROUND = 9  # a round of the optimizers is over, even if it was skipped
GRAD_OFF = 10
GRAD_ON = 11

# Steps and epochs that somebody declared. The subject says who.
STEP = 12  # value: 1 if it starts a pass over the data
STEP_BATCH = 13  # value: the batch's size
STEP_COUNT = 14  # value: how many steps were fused into the one in hand
STEP_END = 15
EPOCH = 16  # value: its number
EPOCH_END = 17

METRIC = 18  # subject: its name; value: the bits of a float64
LEAK = 19  # subject: the track times 65536, plus an open name that will never be ended
DEVICE_LAG = 20  # subject: a track; value: how much later the device got to this moment
DISPATCHED = 21  # the step's work has been handed to a device
DEVICE_MEMORY = 22  # value: bytes, at most so far
DEVICE_USE = 23  # value: percent
COMPILING = 24  # subject: the function's name; value: 1, or 0 for a further stage of one compile
SAMPLES = 25  # value: the size of a batch that came from no loader
TOKENS = 26  # value: how many the step in hand has
CPU_TIME = 27  # value: the process's, in milliseconds so far
MEMORY = 28  # value: resident mebibytes
DISK_READ = 29  # value: kibibytes so far
RUN_DELAY = 30  # value: milliseconds so far in which the main thread waited for a core
# subject: the track times 65536, plus a site
# value: twice the milliseconds that the sample stands for, plus 1 if Python code held the GIL
LINE = 31
GC_PAUSE = 32  # value: microseconds, which end at the record's time
LOADED = 33  # a batch is made. subject: microseconds of wall time; value: of CPU time
ENVIRONMENT_STEP = 34  # value: how many environments were stepped at once
COLLECTIVE = 35  # one has been issued, or a backward pass begins to wait for its own
SKIPPED = 36  # the next update changed nothing, since its gradients were not finite
PADDING = 37  # subject: the tokens of a model's input; value: how many of them are padding
OUTER_LOOP = 38  # subject: a track, whose step in hand begins a pass of the loop around its own
MEMORY_PEAK = 39  # value: the most resident mebibytes so far
CHILDREN_MEMORY = 40  # value: the mebibytes that child processes hold alone
DEVICE_ALLOCATED = 41  # value: bytes in use now
DEVICE_RESERVED = 42  # value: bytes that the framework's allocator holds

RETURNS_GRADIENTS = 1
WITH_GRAD = 1
TRAIN_MODE = 2
LEARNS = WITH_GRAD | TRAIN_MODE
BY_HAND = 0
BY_TRAINER = 1
UNKNOWN_SIZE = -1

SAME_STEP_NS = 100_000_000  # an iterator that is made earlier than this is not part of a step

# A FORWARD record's value, from its lowest bit: the two flags, the model, the site, the columns.
MODEL_SHIFT, SITE_SHIFT, COLUMNS_SHIFT = 2, 34, 46
MOST_MODELS, MOST_SITES, MOST_COLUMNS = (1 << 32) - 1, (1 << 12) - 1, (1 << 17) - 1


def pack_call(
    model: int, site: int, flags: int, rows: int = 0, columns: int = 0
) -> tuple[int, int]:
    """Returns a FORWARD record's subject and value. The input's first two lengths may be 0."""
    value = flags | (model & MOST_MODELS) << MODEL_SHIFT | site << SITE_SHIFT
    return rows, with_columns(value, columns)


def with_columns(value: int, columns: int) -> int:
    return value | columns << COLUMNS_SHIFT if columns <= MOST_COLUMNS else value


def is_a_models_call(value: int) -> bool:
    """Whether a FORWARD record is of a call with gradients on, and of no loss or augmentation."""
    return bool(value & WITH_GRAD and value >> MODEL_SHIFT & MOST_MODELS)
