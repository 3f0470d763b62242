"""The ways to write a JAX loop. Each is a run of its own, and most take 12 batches of 8."""

import contextlib
import functools
import json
import sys

import flax.linen as nn
import jax
import jax.numpy as jnp
import never_busy  # noqa: F401
import numpy as np
import optax
from flax import nnx
from flax.training.train_state import TrainState

import stepwatch as sw

INPUTS, TARGETS = np.ones((96, 5), "float32"), np.ones((96, 3), "float32")
LOOPS = {}


def loop(function):
    LOOPS[function.__name__] = function
    return function


def batches():
    for at in range(0, 96, 8):
        yield INPUTS[at : at + 8], TARGETS[at : at + 8]


def initial():
    return {"w": jnp.zeros((5, 3)), "b": jnp.zeros(3)}


def loss_of(weights, x, y):
    return jnp.mean((x @ weights["w"] + weights["b"] - y) ** 2)


def descend(weights, gradient):
    return jax.tree.map(lambda w, g: w - 0.1 * g, weights, gradient)


def sgd_step(weights, x, y):
    return descend(weights, jax.grad(loss_of)(weights, x, y))


def optax_step(optimizer):
    def step(weights, moments, x, y):
        loss, gradient = jax.value_and_grad(loss_of)(weights, x, y)
        change, moments = optimizer.update(gradient, moments)
        return optax.apply_updates(weights, change), moments, loss

    return step


def train(optimizer, prepare=lambda step, *_: jax.jit(step), data=batches):
    weights = initial()
    moments = optimizer.init(weights)
    step = prepare(optax_step(optimizer), weights, moments, *next(batches()))
    for x, y in data():
        weights, moments, _ = step(weights, moments, x, y)


@loop
def donated():
    train(optax.adam(0.1), lambda step, *_: jax.jit(step, donate_argnums=(0, 1)))


@loop
def ahead_of_time():
    train(optax.adam(0.1), lambda step, *given: jax.jit(step).lower(*given).compile())


@loop
def never_jitted():
    train(optax.sgd(0.1), lambda step, *_: step)


@loop
def marked():
    train(optax.sgd(0.1), data=lambda: sw.steps(batches()))


@loop
def multi_steps():
    train(optax.MultiSteps(optax.sgd(0.1), 4))


@loop
def two_trainings():
    train(optax.sgd(0.1))
    train(optax.sgd(0.1))


@loop
def by_hand():
    weights, step = initial(), jax.jit(sgd_step)
    for x, y in batches():
        weights = step(weights, x, y)


@loop
def all_in_one_argument():
    weights, step = initial(), jax.jit(lambda everything: sgd_step(*everything))
    for x, y in batches():
        weights = step([weights, x, y])


@loop
def by_hand_and_validated():
    weights, step, judge = initial(), jax.jit(sgd_step), jax.jit(loss_of)
    for number, (x, y) in enumerate(batches(), 1):
        weights = step(weights, x, y)
        if number % 4 == 0:
            float(judge(weights, INPUTS, TARGETS))


@loop
def by_hand_outside_jit():
    weights, gradient_of = initial(), jax.jit(jax.grad(loss_of))
    for x, y in batches():
        weights = descend(weights, gradient_of(weights, x, y))


@loop
def accumulated_by_hand():
    optimizer, weights, gradients = optax.sgd(0.1), initial(), []
    moments, gradient_of = optimizer.init(weights), jax.jit(jax.grad(loss_of))
    for x, y in batches():
        gradients.append(gradient_of(weights, x, y))
        if len(gradients) == 4:
            change, moments = optimizer.update(jax.tree.map(lambda *g: sum(g), *gradients), moments)
            weights, gradients = optax.apply_updates(weights, change), []


@loop
def linen_in_two_calls():
    model = nn.Dense(3)
    weights = model.init(jax.random.key(0), INPUTS[:1])
    state = TrainState.create(apply_fn=model.apply, params=weights, tx=optax.adam(0.1))
    update = jax.jit(lambda state, gradient: state.apply_gradients(grads=gradient))

    @jax.jit
    def apply_model(state, x, y):
        return jax.value_and_grad(lambda w: jnp.mean((model.apply(w, x) - y) ** 2))(state.params)

    for number, (x, y) in enumerate(batches(), 1):
        state = update(state, apply_model(state, x, y)[1])
        if number % 4 == 0:
            float(apply_model(state, INPUTS, TARGETS)[0])


@loop
def nnx_and_validated():
    model = nnx.Linear(5, 3, rngs=nnx.Rngs(0))
    optimizer = nnx.Optimizer(model, optax.adam(0.1), wrt=nnx.Param)

    def error(model, batch):
        return jnp.mean((model(batch["x"]) - batch["y"]) ** 2)

    @nnx.jit
    def step(model, optimizer, batch):
        optimizer.update(model, nnx.grad(error)(model, batch))

    judge = nnx.jit(error)
    for number, (x, y) in enumerate(batches(), 1):
        step(model, optimizer, {"x": x, "y": y})
        if number % 4 == 0:
            float(judge(model, {"x": INPUTS, "y": TARGETS}))


@loop
def one_function_with_a_flag():
    @functools.partial(jax.jit, static_argnames="learns")
    def step(weights, x, y, learns):
        return sgd_step(weights, x, y) if learns else weights, loss_of(weights, x, y)

    weights = initial()
    for number, (x, y) in enumerate(batches(), 1):
        weights, _ = step(weights, x, y, learns=True)
        if number % 4 == 0:
            float(step(weights, INPUTS, TARGETS, learns=False)[1])


@loop
def on_two_devices():
    weights, step = jax.tree.map(lambda w: jnp.stack([w, w]), initial()), jax.pmap(sgd_step)
    for x, y in batches():
        weights = step(weights, x.reshape(2, 4, 5), y.reshape(2, 4, 3))


@loop
def adversarial():
    optimizer = optax.adam(0.1)

    def stepper(loss):
        @jax.jit
        def step(state, other, x):
            change, moments = optimizer.update(jax.grad(loss)(state[0], other[0], x), state[1])
            return optax.apply_updates(state[0], change), moments

        return step

    def score(critic, maker, x):
        return jnp.mean((x @ maker["w"] + maker["b"]) @ critic["w"] + critic["b"])

    steps = stepper(score), stepper(lambda maker, critic, x: -score(critic, maker, x))
    critic, maker = (
        (w, optimizer.init(w)) for w in ({"w": jnp.ones((3, 1)), "b": jnp.ones(1)}, initial())
    )
    for x, _ in batches():
        critic = steps[0](critic, maker, x)
        maker = steps[1](maker, critic, x)


@loop
def sampled_inside():
    @jax.jit
    def step(weights, key, x, y):
        rows = jax.random.choice(key, 96, (8,))
        return descend(weights, jax.grad(lambda w: loss_of(w, x[rows], y[rows]))(weights))

    weights = initial()
    for key in jax.random.split(jax.random.key(0), 12):
        weights = step(weights, key, INPUTS, TARGETS)


@loop
def long_and_irregular():
    """Like steps repeat in C. In between come short batches, a failure and a mere trace."""
    jitted, weights = jax.jit(sgd_step), initial()

    def step(weights, rows):
        return jitted(weights, INPUTS[:rows], TARGETS[:rows])

    for number in range(600):
        weights = step(weights, 3 if number % 10 == 9 else 8)
        if number == 300:
            jax.eval_shape(functools.partial(step, rows=8), initial())
        if number == 400:
            with contextlib.suppress(TypeError):
                step({"w": jnp.zeros((4, 3)), "b": jnp.zeros(3)}, 8)


@loop
def jitted_again_after_a_short_batch():
    step = optax_step(optimizer := optax.sgd(0.1))
    for _ in range(2):
        jitted, weights = jax.jit(step), initial()
        moments = optimizer.init(weights)
        for rows in (8, 8, 8, 8, 8, 4):
            weights, moments, _ = jitted(weights, moments, INPUTS[:rows], TARGETS[:rows])


@loop
def scanned():
    @jax.jit
    def epoch(weights, x, y):
        return jax.lax.scan(lambda w, batch: (sgd_step(w, *batch), None), weights, (x, y))[0]

    weights = initial()
    for _ in range(12):
        weights = epoch(weights, INPUTS.reshape(12, 8, 5), TARGETS.reshape(12, 8, 3))


@loop
def no_training():
    weights, judge = initial(), jax.jit(loss_of)
    for x, y in batches():
        judge(weights, x, y)


found = {}
for name in sys.argv[1:] or LOOPS:
    with sw.record(attach=True, quiet=True) as run:
        LOOPS[name]()
    report = run.report().to_dict()
    counts = [report["train"][key] for key in ("steps", "updates", "samples")]
    found[name] = [*counts, len(report["trainings"]), bool(report["time_s"].get("validation"))]
print(json.dumps(found))
