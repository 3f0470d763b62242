"""MXNet with planted costs. Arguments: "module" or "gluon", then "marks" for `sw.steps`."""

import sys
import time
from itertools import pairwise

import mxnet as mx
import numpy as np
from planted import own, tell, time_s

X, Y = np.ones((77, 4), "float32"), np.ones((77, 1), "float32")
WAIT_S, STEP_S = 0.25, 0.1
fetches, engine_done = [], [0.0]


class Sleep(mx.operator.CustomOp):
    """It runs in the engine, while Python goes on."""

    def forward(self, is_train, req, in_data, out_data, aux):
        time.sleep(STEP_S)
        self.assign(out_data[0], req[0], in_data[0])

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        self.assign(in_grad[0], req[0], out_grad[0])
        engine_done.append(time.perf_counter())


@mx.operator.register("sleep")
class SleepProperties(mx.operator.CustomOpProp):
    def create_operator(self, context, shapes, types):
        return Sleep()


class Slow(mx.io.NDArrayIter):
    def next(self):
        began, batch = time.perf_counter(), super().next()
        time.sleep(WAIT_S)
        fetches.append((began, time.perf_counter()))
        return batch


train, held_out = Slow(X, Y, 8, label_name="y"), mx.io.NDArrayIter(X, Y, 40, label_name="y")
if "marks" in sys.argv:
    import stepwatch as sw

    train = sw.steps(train, limit=15, cycle=True)
    held_out = sw.steps(held_out, "validation")

if sys.argv[1] == "module":
    layers = mx.sym.Custom(mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=1), op_type="sleep")
    module = mx.mod.Module(
        mx.sym.LinearRegressionOutput(layers, mx.sym.var("y")), label_names=["y"]
    )
    save = mx.callback.do_checkpoint("model")
    module.fit(train, held_out, "mse", epoch_end_callback=save, num_epoch=2)
    assert len(module.predict(held_out)) == 77
else:
    network = mx.gluon.nn.Dense(1)
    network.initialize()
    loader = mx.gluon.data.DataLoader(X, 40)
    trainer = mx.gluon.Trainer(network.collect_params(), "sgd")
    for _ in range(2):
        for batch in train:
            with mx.autograd.record():
                loss = mx.nd.Custom(network(batch.data[0]), op_type="sleep").square().mean()
            loss.backward()
            trainer.step(8)
            if "marks" in sys.argv:
                sw.log(loss=loss)
        mx.nd.waitall()
        train.reset()
        with own("validation"):
            for batch in loader:
                time.sleep(0.1)
                network(batch).wait_to_read()
        network.save_parameters("model.params")
mx.nd.waitall()
for (began, fetched), (previous, done) in zip(fetches, pairwise(engine_done), strict=True):
    time_s["data"] += fetched - max(began, previous)  # the engine may work into the fetch
    time_s["compute"] += done - fetched
tell(numpy=np.__version__)
