"""XOR, learned by a small sigmoid network: one batch of 4, for 1,000 epochs.

KERAS_BACKEND=jax python examples/keras_xor.py
"""

import keras
import numpy as np

import stepwatch.keras

INPUTS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]], "float32")
TARGETS = np.array([[0], [1], [1], [0]], "float32")


def make_model():
    keras.utils.set_random_seed(0)
    hidden, output = keras.layers.Dense(8, "sigmoid"), keras.layers.Dense(1, "sigmoid")
    model = keras.Sequential([keras.Input((2,)), hidden, output])
    model.compile(keras.optimizers.Adam(0.05), "binary_crossentropy")
    return model


if __name__ == "__main__":
    model, timing = make_model(), stepwatch.keras.Callback("xor")
    model.fit(INPUTS, TARGETS, batch_size=4, epochs=1000, verbose=0, callbacks=[timing])
    for (left, right), (chance,) in zip(INPUTS, model.predict(INPUTS, verbose=0), strict=True):
        print(f"{left:.0f} xor {right:.0f} = {chance:.3f}")
    print(f"{timing.mean_ms:.3f} ms per batch")
