"""Lightning and the Hugging Face Trainer on the simulated device, on the fake clock."""

import pytest
import simdevice
import torch
from device_parts import DEVICE, Layer, optimizer_of
from pytest import approx
from support import counts
from torch_parts import loader

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def attached(attached):
    """The job first runs alone, to show how often it waits for the device by itself."""

    def run(job):
        def waits_of(run_job):
            before = simdevice.synchronisations()
            return run_job(job), simdevice.synchronisations() - before

        (_, alone), (report, watched) = waits_of(lambda job: job()), waits_of(attached)
        assert watched == alone
        return report

    return run


def assert_planted(report):
    spent = {phase: report["loop_time_s"][phase] for phase in ("forward", "backward", "optimizer")}
    assert spent == approx({"forward": 24, "backward": 48, "optimizer": 12}, abs=1e-3)
    assert (counts(report), report["notes"]) == ((12, 12, 48, 2), [])


def test_lightning_with_a_metric_on_the_device(attached):
    import lightning.pytorch as lightning

    class Simulated(lightning.accelerators.CPUAccelerator):
        def setup_device(self, device):
            pass

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = Layer("cpu")

        def training_step(self, batch):
            self.log("loss", loss := self.layer(batch).sum())
            return loss

        def configure_optimizers(self):
            optimizer = torch.optim.SGD(self.parameters())
            optimizer.register_step_post_hook(lambda *_: simdevice.work(1000))
            return optimizer

    def job():
        strategy = lightning.strategies.SingleDeviceStrategy(f"{DEVICE}:0", Simulated())
        quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
        lightning.Trainer(strategy=strategy, max_epochs=2, **quiet).fit(Model(), loader())
        torch.accelerator.synchronize()

    report = attached(job)
    assert_planted(report)
    assert report["metrics"] == {}  # Lightning has made no number of it, so nobody may read it


def test_the_hugging_face_trainer(attached, monkeypatch):
    from transformers import Trainer, TrainingArguments

    class Model(Layer):
        def forward(self, inputs):
            return {"loss": super().forward(inputs).sum()}

    def job():
        monkeypatch.setenv("ACCELERATE_TORCH_DEVICE", f"{DEVICE}:0")
        settings = TrainingArguments(
            "out",
            num_train_epochs=2,
            per_device_train_batch_size=4,
            save_strategy="no",
            disable_tqdm=True,
            report_to=[],
        )
        settings.__dict__["_setup_devices"] = torch.device(DEVICE, 0)  # it knows no plug-ins
        rows, optimizer = (
            [{"inputs": torch.ones(3)}] * 24,
            optimizer_of((m := Model()).parameters()),
        )
        Trainer(m, settings, train_dataset=rows, optimizers=(optimizer, None)).train()
        torch.accelerator.synchronize()

    assert_planted(attached(job))
