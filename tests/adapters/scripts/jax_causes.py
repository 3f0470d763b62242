"""JAX jobs with one cause each, and their mended twin. It prints their reports."""

import functools
import json

import jax
import jax.numpy as jnp
import never_busy  # noqa: F401
import numpy as np

import stepwatch as sw


def job(cause):
    def loss(weights, inputs, rate):
        hidden = jnp.tanh(inputs @ weights[0])
        if cause == "scan":
            hidden, _ = jax.lax.scan(lambda h, _: (h @ weights[1], None), hidden, length=3)
        return ((hidden @ weights[1]) ** 2).mean() * rate

    def update(weights, inputs, rate):
        gradients = jax.grad(loss)(weights, inputs, rate)
        return [one - 0.01 * gradient for one, gradient in zip(weights, gradients, strict=True)]

    step = jax.jit(update, static_argnames=["rate"] * (cause == "value"))
    weights = [jnp.full((256, 512), 0.01), jnp.full((512, 512), 0.01)]
    usual = 40 if cause == "jax_disable_jit" else 300  # many times what JAX keeps in flight
    for number in range(12 if cause in ("value", "shape", "anew", "scan") else usual):
        if cause == "anew":
            step = jax.jit(functools.partial(update))
        inputs = np.ones((512 + number * (cause == "shape"), 256), "float32")
        weights = step(weights, inputs, 1 / (number + 1))  # the step
    jax.block_until_ready(weights)


reports = {}
for cause in ("jax_debug_nans", "none", "value", "shape", "anew", "scan", "jax_disable_jit"):
    if is_a_flag := cause.startswith("jax"):
        jax.config.update(cause, True)
    with sw.record(attach=True, quiet=True) as run:
        job(cause)
    if is_a_flag:
        jax.config.update(cause, False)
    reports[cause] = run.report().to_dict()
print(json.dumps(reports))
