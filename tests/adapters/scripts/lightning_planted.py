"""Lightning with planted costs. Arguments: the package, epochs, and "callback" or "resume"."""

import copy
import importlib
import pickle
import sys

import planted
import torch
from torch.utils.data import DataLoader
from torch_model import Samples, Slow

lightning = importlib.import_module(sys.argv[1])


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.slow = Slow()

    def training_step(self, batch):
        with planted.own("forward"):  # after a resume, the first log takes about 30 ms
            self.log("loss", loss := self.slow(**batch)["loss"], prog_bar=True)
        return loss

    def validation_step(self, batch):
        self.log("val_loss", self.slow(**batch)["loss"], prog_bar=True)

    def on_train_start(self):
        planted.time_s.clear()

    def on_train_epoch_end(self):
        pickle.dumps(copy.deepcopy(self.trainer.callbacks[0]))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


class Trainer(lightning.Trainer):
    def save_checkpoint(self, *args, **kwargs):
        with planted.own("checkpoint"):
            super().save_checkpoint(*args, **kwargs)


torch.manual_seed(0)
callbacks = [lightning.callbacks.ModelCheckpoint(".", "last", enable_version_counter=False)]
if "callback" in sys.argv:
    from stepwatch.lightning import Callback

    callbacks.append(Callback(quiet=True))
trainer = Trainer(
    max_epochs=int(sys.argv[2]),
    accumulate_grad_batches=4,
    val_check_interval=0.5,
    callbacks=callbacks,
    logger=False,
    enable_progress_bar=False,
    enable_model_summary=False,
)
model = Model()
loaders = DataLoader(Samples(38), 4, shuffle=True), DataLoader(Samples(8, "validation"), 4)
trainer.fit(model, *loaders, ckpt_path="last.ckpt" if "resume" in sys.argv else None)
planted.tell(weights=model.slow.layer.weight.tolist())
