"""`sw.fit` with a `tf.compat.v1` session and a `Saver`. It resumes from its last snapshot.

python examples/fit_tf_session.py [EPOCHS]
"""

import sys

import numpy as np
import tensorflow.compat.v1 as tf
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import stepwatch as sw


def in_batches(images, labels, size):
    return [(images[i : i + size], labels[i : i + size]) for i in range(0, len(images), size)]


def dense(inputs, width):
    weights = tf.Variable(tf.random_normal([inputs.shape[1], width], stddev=0.1))
    return inputs @ weights + tf.Variable(tf.zeros(width))


all_images, all_labels = load_digits(return_X_y=True)
train_x, test_x, train_y, test_y = train_test_split(
    all_images / 16, all_labels, test_size=360, random_state=0
)

tf.disable_eager_execution()
tf.set_random_seed(0)
images, labels = tf.placeholder(tf.float32, [None, 64]), tf.placeholder(tf.int64, [None])
scores = dense(tf.nn.relu(dense(images, 128)), 10)
metrics = {
    "loss": tf.losses.sparse_softmax_cross_entropy(labels, scores),
    "accuracy": tf.reduce_mean(tf.cast(tf.equal(tf.argmax(scores, 1), labels), tf.float32)),
}
learn, saver = tf.train.AdamOptimizer(5e-3).minimize(metrics["loss"]), tf.train.Saver()

with tf.Session() as session:

    def run(fetches, batch):
        return session.run(fetches, {images: batch[0], labels: batch[1]})

    def write_predictions(snapshot):
        np.save(f"predictions-{snapshot}.npy", run(scores, (test_x, test_y)).argmax(1))

    session.run(tf.global_variables_initializer())
    result = sw.fit(
        lambda batch: run([learn, metrics], batch)[1],
        in_batches(train_x, train_y, 32),
        lambda batch: run(metrics, batch),
        in_batches(test_x, test_y, 128),
        epochs=int(sys.argv[1]) if sys.argv[1:] else 10,
        evaluate_train=True,
        tensorboard="tensorboard",
        tensorboard_after=20,
        save=lambda path: saver.save(session, path),
        load=lambda path: saver.restore(session, path),
        output=write_predictions,
        save_every=2,
    )
print(f"accuracy {result.history[-1]['validation']['accuracy']:.3f}")
