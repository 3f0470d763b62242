"""Keras with planted costs. Each case is recorded through the callback, unless the argument
"plain" asks for one case and no stepwatch."""

import contextlib
import json
import sys
import time

import keras
import numpy as np
import planted
from planted import own, plant

BACKEND = keras.backend.backend()
BATCHES, SIZE, SAMPLES, WAIT_S, STEP_S, CLOSE_S = 5, 8, 37, 0.4, 0.2, 0.5
X, Y = np.ones((SAMPLES, 4), "float32"), np.ones((SAMPLES, 1), "float32")
slow, in_memory, open_sources, scale = True, False, [], 0.5


def work(inputs):
    if slow:
        plant("model", scale * (STEP_S + (WAIT_S if in_memory else 0)))
    return np.asarray(inputs)


class Slow(keras.layers.Layer):
    def call(self, inputs, training=False):
        if not training:
            return inputs
        if BACKEND == "tensorflow":
            import tensorflow as tf

            return tf.ensure_shape(tf.numpy_function(work, [inputs], "float32"), inputs.shape)
        if BACKEND == "jax":
            import jax

            return jax.pure_callback(work, jax.ShapeDtypeStruct(inputs.shape, "float32"), inputs)
        work(0)
        return inputs

    def compute_output_shape(self, shape):
        return shape

    def save_own_variables(self, store):
        time.sleep(0.2)


class Model(keras.Sequential):
    def train_step(self, *args):
        """On torch the real work is in Python, and a busy machine makes it as slow as a plant."""
        with own("model") if BACKEND == "torch" else contextlib.nullcontext():
            return super().train_step(*args)

    def save_weights(self, *args, **kwargs):
        with own("checkpoint"):
            super().save_weights(*args, **kwargs)

    def evaluate(self, *args, **kwargs):
        with own("validation"):
            return super().evaluate(*args, **kwargs)


class Clock(keras.callbacks.Callback):
    """Waits for each step, so that loading and computing can't overlap."""

    def on_epoch_begin(self, epoch, logs=None):
        global scale
        scale = (0.5, 2)[epoch]  # only the second epoch's shares are compared
        planted.time_s.clear()
        self.began = time.perf_counter()

    def on_train_end(self, logs=None):
        global scale
        scale = 0.5

    def on_train_batch_end(self, batch, logs=None):
        planted.time_s["steps"] += time.perf_counter() - self.began
        self.began = time.perf_counter()

    def on_test_begin(self, logs=None):
        time.sleep(0.2)


def batch(index):
    if slow:
        plant("data", scale * WAIT_S)
    return X[index * SIZE :][:SIZE], Y[index * SIZE :][:SIZE]


class Batches(keras.utils.PyDataset):
    def __len__(self):
        return BATCHES

    def __getitem__(self, index):
        return batch(index)


def generate():
    while True:
        yield from map(batch, range(BATCHES))


def tf_data(source=lambda: map(batch, range(BATCHES))):
    import tensorflow as tf

    shapes = tf.TensorSpec((None, 4)), tf.TensorSpec((None, 1))
    data = tf.data.Dataset.from_generator(source, output_signature=shapes)
    options = tf.data.Options()
    options.autotune.enabled = False
    return {"x": data.with_options(options)}


def counted_tf_data(*source):
    import tensorflow as tf

    return {"x": tf_data(*source)["x"].apply(tf.data.experimental.assert_cardinality(BATCHES))}


def slow_to_close():
    """Its length is known, so Keras drops each epoch's iterator without draining it."""

    def source():
        open_sources.append(source)
        try:
            yield from [(X[:SIZE], Y[:SIZE])] * BATCHES
        finally:
            time.sleep(CLOSE_S)
            open_sources.pop()

    return counted_tf_data(source)


def torch_loader():
    import torch

    def tensors(index):
        return tuple(map(torch.from_numpy, batch(index)))

    return {"x": torch.utils.data.DataLoader(range(BATCHES), None, collate_fn=tensors)}


FEEDS = {
    "arrays": lambda: {"x": X, "y": Y, "batch_size": SIZE},
    "PyDataset": lambda: {"x": Batches()},
    "generator": lambda: {"x": generate(), "steps_per_epoch": BATCHES},
    "tf.data": tf_data,
    "torch loader": torch_loader,
}


def fit(feed, callbacks, accumulation=None, **options):
    keras.utils.set_random_seed(0)
    model = Model([keras.Input((4,)), Slow(), keras.layers.Dense(1)])
    optimizer = keras.optimizers.SGD(gradient_accumulation_steps=accumulation)
    model.compile(optimizer, "mse", jit_compile=BACKEND == "jax", **options)
    saver = keras.callbacks.ModelCheckpoint("model.weights.h5", save_weights_only=True)
    callbacks = [*callbacks, Clock(), saver]
    model.fit(
        **feed(),
        epochs=2,
        validation_data=(X, Y),
        callbacks=callbacks,
        verbose=0,
        shuffle=False,
    )
    return model


if __name__ == "__main__":
    if sys.argv[1:] == ["plain"]:
        planted.tell(weights=fit(tf_data, []).get_weights()[0].tolist())
        sys.exit()

    import stepwatch as sw

    cases = {}

    def record(name, feed, **options):
        callback = sw.keras.Callback(quiet=True)
        model = fit(feed, [callback], **options)
        cases[name] = {
            "report": callback.report().to_dict(),
            "time_s": dict(planted.time_s),
            "epoch_ms": callback.epoch_ms,
            "mean_ms": callback.mean_ms,
            "weights": model.get_weights()[0].tolist(),
        }
        return model

    for name, feed in FEEDS.items():
        in_memory = name == "arrays"  # with no wait to plant, the model gets that time too
        model = record(name, feed)
    model.evaluate(X, Y, callbacks=[callback := sw.keras.Callback(quiet=True)], verbose=0)
    cases["evaluate"] = {"report": callback.report().to_dict()}
    if BACKEND == "jax":
        heavy = keras.Sequential([keras.layers.Dense(768), keras.layers.Dense(768)])
        heavy.compile("sgd", "mse")
        rows = np.ones((512 * 12, 768), "float32")
        heavy.fit(rows, rows, 512, verbose=0)
        callback = sw.keras.Callback(quiet=True)
        heavy.fit(rows, rows, 512, verbose=0, callbacks=[callback])
        cases["queued"] = {"report": callback.report().to_dict(), "mean_ms": callback.mean_ms}
    slow = False
    if BACKEND == "tensorflow":
        record("slow to close", slow_to_close)
        cases["slow to close"]["left open"] = len(open_sources)
    record("fused arrays", FEEDS["arrays"], steps_per_execution=4)
    record("fused tf.data", counted_tf_data, steps_per_execution=4, accumulation=2)
    record("fused, of unknown length", tf_data, steps_per_execution=4, accumulation=2)
    print(json.dumps(cases))
