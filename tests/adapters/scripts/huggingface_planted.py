"""Planted costs under the Trainer ("trainer", then "callback" or "resume") or "accelerate"."""

import sys

import planted
import torch
from torch_model import Samples, Slow

torch.manual_seed(0)
model, train, held_out = Slow(), Samples(38), Samples(8, "validation")


def with_trainer():
    from transformers import Trainer, TrainerCallback, TrainingArguments

    class Clock(TrainerCallback):
        def on_train_begin(self, *args, **kwargs):
            planted.time_s.clear()

    class TimedTrainer(Trainer):
        def evaluate(self, *args, **kwargs):
            with planted.own("validation"):
                return super().evaluate(*args, **kwargs)

        def _save_checkpoint(self, *args, **kwargs):
            with planted.own("checkpoint"):
                super()._save_checkpoint(*args, **kwargs)

    callbacks = [Clock()]
    if "callback" in sys.argv:
        from stepwatch.transformers import Callback

        callbacks.append(Callback(quiet=True))
    settings = TrainingArguments(
        "out",
        num_train_epochs=2,
        per_device_train_batch_size=4,
        per_device_eval_batch_size=4,
        gradient_accumulation_steps=4,
        eval_strategy="epoch",
        save_steps=4,
        logging_steps=1,
        disable_tqdm=True,
        report_to=[],
    )
    trainer = TimedTrainer(
        model, settings, train_dataset=train, eval_dataset=held_out, callbacks=callbacks
    )
    trainer.train("out/checkpoint-4" if "resume" in sys.argv else None)


def with_accelerate():
    from accelerate import Accelerator

    accelerator = Accelerator(gradient_accumulation_steps=4)
    # Its first calls fall into the loop, which must be long beside them.
    loaders = [torch.utils.data.DataLoader(one, 4) for one in (Samples(38, scale=4), held_out)]
    network, optimizer, *loaders = accelerator.prepare(
        model, torch.optim.SGD(model.parameters()), *loaders
    )
    for _ in range(2):
        for batch in loaders[0]:
            with accelerator.accumulate(network):
                accelerator.backward(network(**batch)["loss"])
                optimizer.step()
                optimizer.zero_grad()
        with planted.own("validation"), torch.no_grad():
            for batch in loaders[1]:
                network(**batch)
        with planted.own("checkpoint"):
            accelerator.save_state("out")


with_trainer() if sys.argv[1] == "trainer" else with_accelerate()
planted.tell(weights=model.layer.weight.tolist())
