"""FLOPs against torch's own counter, which is exact where it can see, and the results unchanged."""

import pytest
import torch
from pytest import approx
from support import sleep
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from stepwatch._analysis.flops import data_sheet
from stepwatch._devices import peaks


class Function(nn.Module):
    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, inputs):
        return self.function(inputs, *self.parts)


def heads(inputs, project):
    return project(inputs).view(4, 24, 3, 2, 8).permute(2, 0, 3, 1, 4)


def by_hand(inputs, project):
    query, key, value = heads(inputs, project)
    return torch.einsum("...ij,...jd->...id", (query @ key.mT).softmax(-1), value)


def encoder():
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    return nn.TransformerEncoder(layer, 2)


def distil(inputs, teacher, student):
    with torch.no_grad():
        target = teacher.eval()(inputs)
    return student(inputs) - target


MODELS = {
    "linear": (lambda: nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 4)), (8, 64)),
    "convolutions": (
        lambda: nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.ConvTranspose2d(8, 4, 4, 2)),
        (2, 3, 17, 17),
    ),
    "a frozen middle": (
        lambda: nn.Sequential(nn.Conv1d(4, 4, 3), nn.Conv1d(4, 16, 5).requires_grad_(False)),
        (2, 4, 30),
    ),
    "fused attention": (
        lambda: Function(
            lambda x, qkv: functional.scaled_dot_product_attention(*heads(x, qkv)),
            nn.Linear(16, 48),
        ),
        (4, 24, 16),
    ),
    "attention by hand": (lambda: Function(by_hand, nn.Linear(16, 48)), (4, 24, 16)),
    "an encoder": (encoder, (4, 24, 16)),
    "a teacher on the fast path": (lambda: Function(distil, encoder(), encoder()), (4, 24, 16)),
    "tensordot": (
        lambda: Function(lambda x, one: torch.tensordot(x, one.weight, 1), nn.Linear(32, 16)),
        (4, 24, 16),
    ),
    "a GRU": (lambda: Function(lambda x, gru: gru(x)[0], nn.GRU(8, 8, 2)), (60, 4, 8)),
}


def trained(build, shape, loss_of=lambda outputs: outputs.square().mean(), steps=10):
    torch.manual_seed(0)
    model = build()
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for _ in range(steps):
        loss_of(model(torch.randn(shape))).backward()
        sleep(2)
        optimizer.step()
    return [one.tolist() for one in model.parameters()]


def exactly(*job):
    # The counter sees neither fused attention on the CPU nor the fast path.
    torch.backends.mha.set_fastpath_enabled(False)
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        trained(*job, steps=1)
    torch.backends.mha.set_fastpath_enabled(True)
    return counter.get_total_flops()


@pytest.mark.parametrize("name", MODELS)
def test_the_count_and_the_same_weights(attached, name):
    weights = []
    report = attached(lambda: weights.append(trained(*MODELS[name])))
    assert report["flops"]["per_step"] == approx(exactly(*MODELS[name]), rel=0.005)
    assert weights == [trained(*MODELS[name])]


def test_a_product_in_the_loss_counts(attached):
    job = lambda: nn.Linear(8, 16), (32, 8), lambda outputs: (outputs @ outputs.T).mean()
    assert attached(lambda: trained(*job))["flops"]["per_step"] == exactly(*job)


@pytest.mark.parametrize("is_reentrant", [True, False])
def test_recomputation_is_no_work_of_the_model(attached, is_reentrant):
    def job(call):
        parts = lambda: (nn.Linear(8, 8), nn.Linear(8, 64))  # noqa: E731
        return lambda: Function(lambda x, a, b: call(b, a(x)), *parts()), (32, 8)

    recomputing = job(lambda layer, x: checkpoint(layer, x, use_reentrant=is_reentrant))
    counted = attached(lambda: trained(*recomputing))["flops"]["per_step"]
    assert counted == exactly(*job(lambda layer, x: layer(x)))


def test_what_cannot_be_counted_is_null_and_says_why(attached):
    def blurred(outputs):
        return functional.conv1d(outputs[None], torch.ones(1, 8, 3)).mean()

    flops = attached(lambda: trained(lambda: nn.Linear(8, 16), (8, 8), blurred))["flops"]
    assert {flops[key] for key in ("per_step", "per_s", "peak_per_s", "utilisation")} == {None}
    assert "Convolution" in flops["why_unknown"]


class Fused(torch.autograd.Function):
    """It stands for a kernel that torch doesn't see."""

    @staticmethod
    def forward(context, inputs):
        return inputs.clone()

    @staticmethod
    def backward(context, gradient):
        return gradient


def frozen_bilinear(inputs):
    return functional.bilinear(inputs.detach(), inputs.detach(), torch.ones(8, 8, 8)) + inputs


UNSEEN = {
    "a custom function": (Fused.apply, "FusedBackward"),
    "one in a checkpoint": (lambda x: checkpoint(Fused.apply, x, use_reentrant=True), "Fused"),
    "bilinear": (lambda x: functional.bilinear(x, x, torch.ones(8, 8, 8)), "Trilinear"),
    "bilinear without gradients": (frozen_bilinear, "bilinear"),
    "vmap": (torch.func.vmap(lambda row: row @ torch.ones(8, 8)), "transform"),
}


@pytest.mark.parametrize("name", UNSEEN)
def test_work_that_has_no_formula_makes_the_count_unknown(attached, name):
    function, cause = UNSEEN[name]
    build = lambda: Function(lambda x, linear: function(linear(x)), nn.Linear(8, 8))  # noqa: E731
    flops = attached(lambda: trained(build, (4, 8)))["flops"]
    assert flops["per_step"] is None
    assert cause in flops["why_unknown"]


@pytest.mark.skipif(not hasattr(functional, "grouped_mm"), reason="it came with torch 2.10")
def test_experts_count_once_for_each_row(attached):
    def experts(inputs, linear):
        ends = torch.tensor([8, 32], dtype=torch.int32)
        return torch._grouped_mm(inputs, linear.weight.view(2, 16, 64), ends)

    flops = attached(lambda: trained(lambda: Function(experts, nn.Linear(64, 32)), (32, 16)))
    assert flops["flops"]["per_step"] == 2 * (2 * 32 * 16 * 64)


def test_utilisation_is_of_the_peak_that_selftest_measured(attached):
    job = lambda: nn.Linear(10, 10), (5, 10), torch.sum
    assert attached(lambda: trained(*job))["flops"]["utilisation"] is None
    peaks.remember(peaks.name_of_cpu(torch.get_num_threads()), {"float32": 4000, "float64": 1})
    flops = attached(lambda: trained(*job))["flops"]
    assert (flops["per_s"], flops["peak_per_s"], flops["utilisation"]) == (1000, 4000, 0.25)
    assert "selftest" in flops["peak_from"]
    peaks.remember(peaks.name_of_cpu(torch.get_num_threads()), {"float32": 999})
    assert attached(lambda: trained(*job))["flops"]["utilisation"] is None


@pytest.mark.parametrize(
    ("device", "tflops"),
    [
        ("NVIDIA H100 80GB HBM3", 989),
        ("NVIDIA H100 PCIe", 756),
        ("NVIDIA A100-SXM4-40GB", 312),
        ("NVIDIA A10", 125),
        ("NVIDIA L40S", 362),
        ("NVIDIA RTX A1000", None),
        ("Tesla T4", None),
    ],
)
def test_the_data_sheets_bfloat16_peak_by_the_drivers_name(device, tflops):
    assert data_sheet(device).get("bfloat16") == (tflops and tflops * 1e12)


def test_a_model_that_is_traced_in_the_middle_of_a_round_gives_the_same_graph(attached):
    def job():
        model = nn.Sequential(nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 2)))
        ids = torch.ones(2, 5, dtype=torch.long)
        model(ids).sum().backward()
        graphs.append(torch.fx.symbolic_trace(model).code)
        graphs.append(torch.func.vmap(model)(ids[None]).shape)
        assert not torch.overrides._get_current_function_mode_stack()

    graphs = []
    job()
    attached(job)
    assert graphs[:2] == graphs[2:]


def test_a_slice_of_a_card_has_no_data_sheet():
    assert data_sheet("NVIDIA A100-SXM4-40GB")
    assert data_sheet("NVIDIA A100-SXM4-40GB MIG 1g.5gb") == {}
