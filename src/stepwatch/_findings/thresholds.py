"""Every threshold of the findings, each with its reason. Shares are of the loop's time."""

MODERATE = 0.05  # a rerun differs by nearly this much, so a smaller gain couldn't be confirmed
SEVERE = 0.20  # a fix would make the job a quarter faster

MODEL_HOLDS_THE_LOOP = 0.6  # it then outweighs all the rest, even after a few moderate findings
MODEL_OUTWEIGHS_THE_REST = 0.5  # enough where nothing else is worth a finding
MOST_UNRECORDED = 0.5  # beyond this, the shares would be of a minority of the loop

BUSY_MACHINE = 0.10  # on a quiet machine, passing neighbours take a few percent
FETCH_S = 20e-6  # a shorter wait for a batch is mostly the cost of timing it
ONE_OFF = 10  # times the next longest step, for a stall to be the only one of its kind
LINE_S_A_STEP = 0.001  # in a tiny step, the loop's own lines are a few percent

SLOWDOWN = 1.6  # a shared machine's pace wanders by less; less counts if one phase has doubled
SHORTEST_SLOWDOWN_S = 1.0  # a briefer one may be a neighbour's burst
CONTENDED_RISE = 0.25  # of a rise, spent waiting for a core: shared caches add to that
SAME_PACE_FOR_THE_WORK = 1.2  # larger batches may take this much longer for each sample
LONGEST_SCHEDULE = 16  # steps: as for a GAN's second model, which trains in every fifth
PREFETCH_RHYTHM = 4  # steps: workers that don't keep up deliver in bursts
STEP_TOLERANCE, CLOCK_TOLERANCE = 0.02, 0.1  # of a stall's period: a timer drifts, a counter not

FEWEST_PAUSES = 3  # a young process collects once or twice as its imports settle
RECURRING_PART = 0.2  # of a cost, for it to be more than its one or two largest events
MAIN_PART = 0.5  # of a cost, for one of its parts to be named as the cause
NAMED_LINE = 0.25  # of a phase: no more than two or three lines have that much
SURE_WAIT = 0.6  # of a line's samples, taken while the device was behind, for it to be a wait
HAND_OVER = 0.7  # of the wait, for the workers' own lines to be beside the point
ONE_BATCH = 1.2  # in a pass, on average: a rare evaluation adds a few
SHORT_EPOCH = 4  # steps: a longer one has steps to compare its first with
NOTABLE_READS = 5e6  # bytes a second: less is logs and imports

LONGEST_USUAL_STARTUP_S = 60.0  # imports and a model's weights take up to this
WORKER_BYTES, WORKER_SHARE = 200 << 20, 0.25  # of the trainer's; batches in flight take less
SLOW_SAMPLES = 0.3  # of the loading, for a few samples to be its cause
LATE_RANK_S, MOVING_LATENESS_S = 0.002, 0.004  # ranks on one machine are this far apart anyway
MOVING_FACTOR = 2  # some jitter is in every job, so it takes twice the usual share

NEGLIGIBLE_GAIN = 1.02  # a speed-up that no rerun could show
AS_GOOD = 1.04  # two settings that differ by less count as equal

NAMED_LAYER = 0.10  # so that the verdict names three at most, and only those that matter
OVERSUBSCRIBED = 1.5  # threads for each core; a few more than cores cost little
IDLE_CORES = 4  # beside a single thread; on fewer, more threads often gain nothing
LARGE_PRODUCT_FLOPS = 1e7  # for each operator: smaller ones aren't worth spreading or moving
MANY_TENSORS, TENSOR_S = 64, 200e-6  # an update that takes no longer for each is mostly Python's
LOOPING_OPTIMIZER = 0.30  # a small model's healthy update takes up to this
OPTIMIZER_HEAVY = 0.38  # well above that
ROWS_LOOKED_UP = 0.1  # of an embedding in a step, for its dense gradient to be mostly zeros
LARGE_TABLE = 1 << 20  # elements: a smaller one fits in a cache, and sparse updates gain nothing
PADDING = 0.35  # of the tokens; batches that are padded to their longest often have less
OPERATOR_S = 60e-6  # with its backward: launching takes about this, so the work is beside the point
MANY_OPERATORS, TINY_BATCH = 500, 2  # a step's, on the CPU: otherwise the model is simply small

# Of `explain`, where shares are of one step.
COSTLY_OPERATOR = 0.10  # a rewrite of less is hardly worth an edit
LOOPED_CALLS = 8  # of one line in a step: fewer are a model's own parts
SLOW_PRECISION = 0.65  # of float32's peak: float64 has half of it on a CPU
MOSTLY_ZEROS = 0.97  # a sparse product does far less for each element, so it needs this many
