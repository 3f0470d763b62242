"""Jobs in each framework, with one line that takes most of a step. The argument names one."""

import os
import sys

STEPS = 200


def jax_scan():
    import jax
    import jax.numpy as jnp

    def loss(weights, series):
        def cell(state, moment):
            mixed = state @ weights  # heavy: jax_scan
            return jnp.tanh(mixed + moment), None

        return jax.lax.scan(cell, jnp.zeros((128, 512)), series)[0].mean()

    @jax.jit
    def step(weights, series):
        value, gradient = jax.value_and_grad(loss)(weights, series)
        return weights - 0.01 * gradient, value

    weights, series = jnp.eye(512), jnp.ones((8, 128, 1))
    for _ in range(STEPS):
        weights, value = step(weights, series)
        float(value)


def jax_eager_update():
    import jax
    import jax.numpy as jnp

    gradient_of = jax.jit(jax.grad(lambda all_, x: sum((x @ one).mean() for one in all_)))
    weights, rows = [jnp.eye(8)] * 40, jnp.ones((4, 8))
    for _ in range(STEPS):
        pairs = zip(weights, gradient_of(weights, rows), strict=True)
        weights = [one - 0.01 * change for one, change in pairs]  # heavy: jax_eager_update


def keras_layer():
    os.environ["KERAS_BACKEND"] = "tensorflow"
    import keras
    import numpy as np

    class Mixer(keras.layers.Layer):
        def build(self, shape):
            self.kernel = self.add_weight((shape[-1], shape[-1]))

        def call(self, inputs):
            return keras.ops.matmul(inputs, self.kernel)  # heavy: keras_layer

    model = keras.Sequential([keras.layers.Dense(512), Mixer(), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    rows = np.zeros((1024 * 50, 4), "float32")
    model.fit(rows, rows[:, :1], batch_size=1024, epochs=4, verbose=0)


def wide_model():
    import torch

    class Wide(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.wide = torch.nn.Linear(4, 512), torch.nn.Linear(512, 512)

        def forward(self, inputs):
            hidden = self.first(inputs)
            hidden = self.wide(hidden)  # heavy: wide
            return hidden.mean()

    return Wide(), torch.randn(1024, 4)


def train(model, rows, after=lambda loss: None):
    import torch

    optimizer = torch.optim.SGD(model.parameters(), 1e-4)
    for _ in range(STEPS):
        optimizer.zero_grad()
        (loss := model(rows)).backward()
        optimizer.step()
        after(loss)


def lightning():
    import lightning
    import torch

    model, rows = wide_model()

    class Module(lightning.LightningModule):
        def training_step(self, batch):
            return self.model(batch)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 1e-4)

    module = Module()
    module.model = model
    loader = torch.utils.data.DataLoader([rows] * STEPS, batch_size=None)
    lightning.Trainer(max_epochs=1, barebones=True).fit(module, loader)


def inference():
    import torch

    model, rows = wide_model()
    with torch.inference_mode():
        for _ in range(STEPS):
            model.eval()(rows)


def after_targets():
    import torch

    teacher = torch.nn.Linear(4, 4)
    with torch.no_grad():
        for _ in range(STEPS):
            teacher(torch.ones(4))
    train(*wide_model())


def inner_gradients():
    import torch

    model, rows = wide_model()
    optimizer, point = torch.optim.SGD(model.parameters(), 1e-4), torch.ones(1, requires_grad=True)
    for _ in range(STEPS):
        for _ in range(150):
            torch.autograd.grad(point * 2, point)
        model(rows.repeat(8, 1)).backward()
        optimizer.step()


def deep_in_epochs():
    import torch

    model = torch.nn.Sequential(*(torch.nn.Linear(4, 4) for _ in range(20)), torch.nn.Linear(4, 1))
    for _ in range(2):
        train(model, torch.ones(1, 4))


def stateful_calls():
    import torch

    class Solver(torch.nn.Linear):
        def advance(self):
            self.state = super().forward(self.state).tanh()
            return self.state

        def forward(self, inputs):
            self.state = inputs
            return torch.stack([self.advance() for _ in range(50)]).mean()

    train(Solver(4, 4), torch.ones(1, 4))


def ranks():
    import torch

    torch.distributed.init_process_group("gloo")
    model, rows = wide_model()
    train(torch.nn.parallel.DistributedDataParallel(model), rows)


def graph_break():
    import torch

    class Branching(torch.nn.Linear):
        def forward(self, inputs):
            hidden = super().forward(inputs).tanh()
            if hidden.sum() > 0:  # heavy: graph_break
                return hidden.sin().mean()
            return hidden.cos().mean()

    train(torch.compile(Branching(256, 256), backend="aot_eager"), torch.randn(256, 256))


def hugging_face():
    import torch
    import transformers

    config = transformers.LlamaConfig(
        vocab_size=8000,
        hidden_size=64,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=2,
    )
    rows = [{"input_ids": one, "labels": one} for one in torch.randint(8000, (1600, 64))]
    arguments = transformers.TrainingArguments("out", report_to=[], save_strategy="no")
    model = transformers.LlamaForCausalLM(config)
    transformers.Trainer(model, arguments, train_dataset=rows).train()


def keeps_tensors():
    import torch

    kept = []
    train(*wide_model(), lambda loss: kept.append(torch.ones(512, 512)))  # heavy: keeps_tensors


def runs_out():
    import torch

    class Greedy(torch.nn.Linear):
        def forward(self, inputs):
            hidden = super().forward(inputs)
            return (hidden + torch.ones(1 << 46)).mean()

    train(Greedy(2048, 2048), torch.ones(4, 2048))


globals()[sys.argv[1]]()
