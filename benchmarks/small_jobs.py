"""Each framework's smallest job: `small_jobs.py NAME`. None knows of stepwatch.

A function sets one up, and returns a `train` for `take_turns`.
"""

import logging
import os
import sys
from pathlib import Path

import numpy as np
from turns import take_turns

sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))
RANDOM = np.random.default_rng(0)
INPUTS, LABELS = RANDOM.random((32 * 50, 64), "float32"), RANDOM.integers(10, size=32 * 50)


def mlp(width, depth, steps):
    import torch
    from torch import nn

    hidden = [layer for _ in range(depth) for layer in (nn.Linear(width, width), nn.ReLU())]
    model, criterion = nn.Sequential(*hidden, nn.Linear(width, 10)), nn.CrossEntropyLoss()
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    data = torch.randn(8 * steps, width), torch.randint(10, (8 * steps,))
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*data), 8)

    def train():
        for inputs, labels in loader:
            optimizer.zero_grad()
            criterion(model(inputs), labels).backward()
            optimizer.step()
        return steps

    return train


def keras(backend):
    os.environ["KERAS_BACKEND"] = backend
    import keras

    layers = keras.layers.Dense(8, "sigmoid"), keras.layers.Dense(1, "sigmoid")
    model = keras.Sequential([keras.Input((2,)), *layers])
    model.compile(keras.optimizers.Adam(0.05), "binary_crossentropy")
    inputs, targets = INPUTS[:400, :2], LABELS[:400] % 2

    def train():
        model.fit(inputs, targets, batch_size=4, epochs=2, verbose=0)
        return 200

    return train


def jax():
    from jax_digits import prepare, train_step

    state, batches = prepare()

    def train():
        nonlocal state
        for images, labels in batches * 5:
            state, loss = train_step(state, images, labels)
        loss.block_until_ready()
        return len(batches) * 5

    return train


def tensorflow():
    import tensorflow as tf

    layers = [tf.keras.layers.Dense(128, "relu"), tf.keras.layers.Dense(10)]
    model, optimizer = tf.keras.Sequential(layers), tf.keras.optimizers.Adam()
    batches = tf.data.Dataset.from_tensor_slices((INPUTS, LABELS)).batch(32)

    @tf.function
    def step(inputs, labels):
        with tf.GradientTape() as tape:
            loss = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, model(inputs))
        optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)

    return lambda: len([step(*batch) for batch in batches])


def session():
    import tensorflow.compat.v1 as tf

    tf.disable_eager_execution()
    inputs, labels = tf.placeholder("float32", (None, 64)), tf.placeholder("int64", (None,))
    hidden = tf.nn.relu(inputs @ tf.get_variable("first", (64, 128)))
    loss = tf.losses.sparse_softmax_cross_entropy(labels, hidden @ tf.get_variable("b", (128, 10)))
    learn, running = tf.train.AdamOptimizer().minimize(loss), tf.Session()
    running.run(tf.global_variables_initializer())
    batch = {inputs: INPUTS[:32], labels: LABELS[:32]}
    return lambda: len([running.run(learn, batch) for _ in range(50)])


def _torch_parts():
    import torch
    from torch import nn

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            sizes = [
                nn.Linear(64, 128),
                nn.ReLU(),
                nn.Linear(128, 64),
                nn.ReLU(),
                nn.Linear(64, 10),
            ]
            self.layers = nn.Sequential(*sizes)

        def forward(self, inputs, labels):
            return {"loss": torch.nn.functional.cross_entropy(self.layers(inputs), labels)}

    rows = zip(torch.tensor(INPUTS), torch.tensor(LABELS), strict=True)
    samples, model = [{"inputs": row, "labels": label} for row, label in rows], Model()
    return model, torch.optim.Adam(model.parameters()), torch.utils.data.DataLoader(samples, 32)


def lightning():
    import lightning

    logging.disable(logging.WARNING)
    model, optimizer, loader = _torch_parts()

    class Module(lightning.LightningModule):
        def training_step(self, batch):
            return model(**batch)["loss"]

        def configure_optimizers(self):
            return optimizer

    extras = ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary")
    quiet = dict.fromkeys(extras, False)

    def train():
        lightning.Trainer(max_epochs=4, **quiet).fit(Module(), loader)
        return 4 * len(loader)

    return train


def trainer():
    from transformers import PrinterCallback, Trainer, TrainingArguments

    model, _, loader = _torch_parts()
    settings = TrainingArguments(
        "out", 32, num_train_epochs=4, save_strategy="no", disable_tqdm=True, report_to=[]
    )

    def train():
        made = Trainer(model, settings, train_dataset=loader.dataset)
        made.remove_callback(PrinterCallback)
        return made.train().global_step

    return train


def accelerate():
    from accelerate import Accelerator

    accelerator = Accelerator()
    model, optimizer, loader = accelerator.prepare(*_torch_parts())

    def train():
        for batch in loader:
            accelerator.backward(model(**batch)["loss"])
            optimizer.step()
            optimizer.zero_grad()
        return len(loader)

    return train


def mxnet():
    import mxnet as mx

    network, loss_of = mx.gluon.nn.Sequential(), mx.gluon.loss.SoftmaxCrossEntropyLoss()
    network.add(mx.gluon.nn.Dense(128, "relu"), mx.gluon.nn.Dense(10))
    network.initialize()
    learner = mx.gluon.Trainer(network.collect_params(), "adam")
    batches = mx.io.NDArrayIter(INPUTS, LABELS, 32)

    def train():
        batches.reset()
        for batch in batches:
            with mx.autograd.record():
                loss = loss_of(network(batch.data[0]), batch.label[0])
            loss.backward()
            learner.step(32)
        mx.nd.waitall()
        return len(INPUTS) // 32

    return train


def baselines(algorithm, environment, steps, **settings):
    import stable_baselines3

    agent = getattr(stable_baselines3, algorithm)("MlpPolicy", environment, seed=0, **settings)
    # Or else each call of `learn` makes a folder.
    agent.set_logger(stable_baselines3.common.logger.Logger(None, []))

    def train():
        before = agent._n_updates
        agent.learn(steps, reset_num_timesteps=False)
        return agent._n_updates - before

    return train


JOBS = {
    "a tiny MLP": lambda: mlp(32, 1, 300),
    "100 small modules": lambda: mlp(16, 49, 50),
    "a wide MLP": lambda: mlp(1024, 4, 20),
    "Keras on TensorFlow": lambda: keras("tensorflow"),
    "Keras on JAX": lambda: keras("jax"),
    "Keras on torch": lambda: keras("torch"),
    "tf.function": tensorflow,
    "tf.compat.v1": session,
    "JAX": jax,
    "Lightning": lightning,
    "Hugging Face Trainer": trainer,
    "accelerate": accelerate,
    "MXNet": mxnet,
    "PPO": lambda: baselines("PPO", "CartPole-v1", 128, n_steps=128, batch_size=128, n_epochs=4),
    "SAC": lambda: baselines("SAC", "Pendulum-v1", 10, learning_starts=0),
}

if __name__ == "__main__":
    take_turns(JOBS[sys.argv[1]]())
