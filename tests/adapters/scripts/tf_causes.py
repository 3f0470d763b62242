"""TensorFlow and Keras jobs with one cause each, and their twins. It prints their reports."""

import json

import keras
import never_busy  # noqa: F401
import numpy as np
import tensorflow as tf

import stepwatch as sw

ROWS = np.ones((4, 2), "float32")


def retraces(is_faulty):
    weights = tf.Variable(tf.ones((2, 2)))

    @tf.function
    def step(inputs, number):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(inputs @ weights)
        weights.assign_sub(tape.gradient(loss, weights) * tf.cast(number, tf.float32))

    for number in range(15):
        step(ROWS, number if is_faulty else tf.constant(number))  # the step


def fit(inputs, eagerly=False, **options):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse", run_eagerly=eagerly)  # the flag
    model.fit(inputs, verbose=0, shuffle=False, **options)


def eager(is_faulty):
    fit(tf.data.Dataset.from_tensors((ROWS, ROWS)).repeat(40), is_faulty)


def short_epochs(is_faulty):
    if is_faulty:
        fit(ROWS, y=ROWS, epochs=40)
    else:
        fit(tf.data.Dataset.from_tensors((ROWS, ROWS)).repeat(), steps_per_epoch=40)


def predicts(is_faulty):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2)])
    model.compile("sgd", "mse")
    for _ in range(12):
        targets = model.predict(ROWS, verbose=0) if is_faulty else ROWS  # the prediction
        model.train_on_batch(ROWS, targets)


reports = {}
for job in (retraces, eager, short_epochs, predicts):
    for is_faulty in (True, False):
        with sw.record(attach=True, quiet=True) as run:
            job(is_faulty)
        reports.setdefault(job.__name__, []).append(run.report().to_dict())
print(json.dumps(reports))
