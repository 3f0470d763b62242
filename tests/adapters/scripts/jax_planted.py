"""An Optax loop that donates its state.

Arguments: the loader's delay, in steps' durations; and "marked", for `steps` and `log`.
"""

import functools
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import optax
from planted import own, tell

import stepwatch as sw

STEPS, WIDTH = 24, 768
optimizer = optax.adam(1e-3)


@functools.partial(jax.jit, donate_argnums=0)
def train_step(state, batch):
    def loss_of(weights):
        return jnp.mean(jnp.tanh(jnp.tanh(batch @ weights) @ weights) ** 2)

    weights, moments = state
    loss, gradient = jax.value_and_grad(loss_of)(weights)
    change, moments = optimizer.update(gradient, moments)
    return (optax.apply_updates(weights, change), moments), loss


def batches(delay):
    for _ in range(STEPS):
        with own("data"):
            time.sleep(delay)
        yield batch


def time_the_device(issued, loss):
    global device_s, last_done
    loss.block_until_ready()
    began, last_done = max(issued, last_done), time.perf_counter()
    device_s += last_done - began


weights, batch = jnp.eye(WIDTH), jnp.asarray(np.ones((WIDTH, WIDTH), "float32"))
state = weights, optimizer.init(weights)
state, _ = jax.block_until_ready(train_step(state, batch[:3]))
times = []
for _ in range(6):
    start = time.perf_counter()
    state, _ = jax.block_until_ready(train_step(state, batch))
    times.append(time.perf_counter() - start)
alone_s = float(np.median(times[1:]))

watcher, device_s, last_done = ThreadPoolExecutor(1), 0.0, 0.0
start = time.perf_counter()
loader, is_marked = batches(float(sys.argv[1]) * alone_s), "marked" in sys.argv
for inputs in sw.steps(loader) if is_marked else loader:
    issued = time.perf_counter()
    state, loss = train_step(state, inputs)
    watcher.submit(time_the_device, issued, loss)
    if is_marked:
        with own("log"):
            sw.log(loss=loss)
jax.block_until_ready(loss)
loop_s = time.perf_counter() - start
watcher.shutdown()
tell(loop_s=loop_s, device_s=device_s)
