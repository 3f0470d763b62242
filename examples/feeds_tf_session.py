"""Three ways to feed a `tf.compat.v1` session, raced on scikit-learn's digits.

python examples/feeds_tf_session.py [BATCHES]
"""

import sys

import tensorflow.compat.v1 as tf
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import stepwatch as sw

BATCH = 30

tf.disable_eager_execution()
digits = load_digits()
train_x, test_x, train_y, test_y = train_test_split(
    (digits.data / 16).astype("float32"), digits.target, test_size=0.2, random_state=0
)
train_x, test_x = train_x - train_x.mean(axis=0), test_x - train_x.mean(axis=0)


class Model:
    """In a graph of its own, so that each feed has to teach it from scratch."""

    def __init__(self):
        with tf.Graph().as_default():
            tf.set_random_seed(0)
            data = tf.data.Dataset.from_tensor_slices((train_x, train_y))
            data = data.shuffle(len(train_x)).repeat().batch(BATCH)
            self.next_batch = tf.data.make_one_shot_iterator(data).get_next()
            self.x = tf.placeholder_with_default(self.next_batch[0], (None, 64))
            self.y = tf.placeholder_with_default(self.next_batch[1], (None,))
            self.dropout = tf.placeholder_with_default(0.1, ())
            hidden = self.x
            for number, width in enumerate((15, 30, 50, 10)):
                if number:
                    hidden = tf.nn.dropout(tf.nn.relu(hidden), rate=self.dropout)
                weights = tf.get_variable(f"weights{number}", (hidden.shape[1], width))
                hidden = hidden @ weights + tf.Variable(tf.zeros(width))
            self.guess = tf.argmax(hidden, axis=1)
            loss = tf.losses.sparse_softmax_cross_entropy(self.y, hidden)
            self.learn = tf.train.AdamOptimizer(0.003).minimize(loss)
            self.session = tf.Session()
            self.session.run(tf.global_variables_initializer())

    def step_in_graph(self, _):
        self.session.run(self.learn)

    def step(self, batch):
        self.session.run(self.learn, {self.x: batch[0], self.y: batch[1]})

    def pull(self):
        while True:
            yield self.session.run(self.next_batch)

    def accuracy(self):
        return (self.session.run(self.guess, {self.x: test_x, self.dropout: 0}) == test_y).mean()


inside, pulled, sliced = models = Model(), Model(), Model()
slices = sw.batches(train_x, train_y, batch_size=BATCH, epochs=100, shuffle=True, drop_last=True)
feeds = {
    "inside the graph": (range(10**9), inside.step_in_graph),
    "pulled and fed": (pulled.pull, pulled.step),
    "NumPy slices": (slices, sliced.step),
}
print(sw.bench(feeds, batches=int(sys.argv[1]) if sys.argv[1:] else 4000, size=BATCH))
for name, model in zip(feeds, models, strict=True):
    print(f"validation accuracy, {name}: {model.accuracy():.3f}")
