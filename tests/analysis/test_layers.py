"""Time by layer, on the fake clock."""

import pytest
import torch
from pytest import approx
from support import finding, line_of, sleep
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch_parts import Costly, Sleeping

import stepwatch as sw


def train(model, steps=12, loss_of=lambda model, batch: model(batch).sum()):
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    for _ in range(steps):
        loss_of(model, torch.ones(4, 3)).backward()
        optimizer.step()


def layers(report, steps=12):
    return [
        (row["name"], approx(row["forward_s"] / steps), approx(row["backward_s"] / steps))
        for row in report["layers"]
    ]


class Block(nn.Module):
    def __init__(self, attention=3):
        super().__init__()
        self.attention, self.mlp, self.norm = Costly(attention), Costly(1), nn.LayerNorm(3)

    def forward(self, inputs):
        return inputs + self.mlp(self.norm(self.attention(inputs)))


class Network(nn.Module):
    def __init__(self, *attention):
        super().__init__()
        self.blocks, self.head = nn.ModuleList(map(Block, attention)), Costly(2, 1)

    def forward(self, inputs):
        for block in self.blocks:
            inputs = block(inputs)
        return self.head(inputs)


def test_repeated_blocks_are_summed_and_the_verdict_names_the_costliest(attached, tmp_path):
    report = attached(lambda: train(Network(3, 3, 3, 3)))
    assert layers(report) == [
        ("blocks", 16, 32),
        ("blocks.*", 16, 32),
        ("blocks.*.attention", 12, 24),
        ("blocks.*.mlp", 4, 8),
        ("head", 2, 1),
    ]
    assert [row["type"] for row in report["layers"]][1:3] == ["Block", "Costly"]
    assert "blocks.*.attention (4 x Costly) 71%" in report["findings"][0]["message"]
    sw.load().to_html("page.html")
    assert "blocks.*.mlp (4 x Costly)" in (tmp_path / "page.html").read_text()
    assert "| head (Costly) | 24.0 s | 12.0 s |" in sw.load()._repr_markdown_()


def test_a_block_that_stands_out_is_listed_apart(attached):
    found = layers(attached(lambda: train(Network(1, 1, 1, 20))))
    assert found[1:3] == [("blocks.3", 21, 42), ("blocks.3.attention", 20, 40)]
    assert ("blocks.[0-2]", 6, 12) in found


def test_a_teacher_and_its_student_go_by_the_scripts_names(attached):
    def job():
        teacher, student = Costly(9).requires_grad_(False), Costly(1)
        optimizer = torch.optim.SGD(student.parameters(), 1e-3)
        for batch in [torch.ones(4, 3)] * 12:
            with torch.no_grad():
                target = teacher(batch)
            nn.MSELoss()(student(batch), target).backward()
            optimizer.step()

    report = attached(job)
    assert layers(report) == [("teacher", 9, 0), ("student", 1, 2)]
    assert "teacher 75%, student 25%" in report["findings"][0]["message"]
    assert report["findings"][0]["advice"].startswith("teacher runs with no backward pass")


def test_a_generators_graph_is_begun_before_the_critics_backward_pass(attached):
    def job():
        generator, critic = Costly(5), Costly(1)
        optimizers = [torch.optim.SGD(one.parameters(), 1e-3) for one in (generator, critic)]
        for batch in torch.utils.data.DataLoader(torch.ones(48, 3), 4):
            fake = generator(batch)
            critic(fake.detach()).sum().backward()
            optimizers[1].step()
            critic(fake).sum().backward()
            optimizers[0].step()

    report = attached(job)
    assert layers(report) == [("generator", 5, 10), ("critic", 2, 4)]
    assert [one["kind"] for one in report["findings"]] == ["compute-bound"]


def test_parts_of_a_model_that_is_never_called(attached):
    def loss_of(model, batch):
        return model["decoder"](model["encoder"](batch)).sum()

    model = nn.ModuleDict({"encoder": Costly(2), "decoder": Costly(1)})
    found = layers(attached(lambda: train(model, loss_of=loss_of)))
    assert found == [("encoder", 2, 4), ("decoder", 1, 2)]


@pytest.mark.parametrize("is_reentrant", [True, False])
def test_recomputation_has_a_row_of_its_own(attached, is_reentrant):
    class Checkpointed(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.large, self.small = Costly(2), Costly(8), Costly(1)
            self.small.register_forward_hook(lambda _, __, outputs: outputs.tanh())

        def block(self, inputs):
            sleep(4)
            return self.small(self.large(inputs))

        def forward(self, inputs):
            return checkpoint(self.block, self.first(inputs), use_reentrant=is_reentrant)

    assert layers(attached(lambda: train(Checkpointed()))) == [
        ("large", 8, 16),
        ("[recomputation]", 0, 13),
        ("first", 2, 4),
        ("[self]", 4, 0),
        ("small", 1, 2),
    ]


def test_work_that_is_in_no_leaf_layer_is_in_a_row(attached):
    class WithItsLoss(nn.Sequential):
        def forward(self, inputs):
            hidden = super().forward(inputs)
            sleep(5)
            return Sleeping.apply(hidden, 7)

    def loss_of(model, batch):
        return Sleeping.apply(model(batch), 4).sum()

    report = attached(lambda: train(WithItsLoss(Costly(1)), loss_of=loss_of))
    assert layers(report) == [("[self]", 5, 7), ("0", 1, 2), ("[outside modules]", 0, 4)]
    assert "[self] (WithItsLoss) 63%, [outside modules] 21%" in report["findings"][0]["message"]


def test_a_slow_line_in_forward_is_named(attached):
    class Slow(nn.Sequential):
        def forward(self, inputs):
            sleep(30)  # the slow line
            return super().forward(inputs)

    verdict = finding(attached(lambda: train(Slow(Costly(1)))), "compute-bound")
    assert verdict["where"] == line_of("the slow line", __file__)


def test_validation_is_in_no_layer(attached):
    def job():
        model = nn.Sequential(Costly(1), Costly(4))
        optimizer = torch.optim.SGD(model.parameters(), 1e-3)
        for _ in range(3):
            for batch in torch.utils.data.DataLoader(torch.ones(16, 3), 4):
                model.train()(batch).sum().backward()
                optimizer.step()
            with torch.no_grad():
                model.eval()[0](batch)

    assert layers(attached(job)) == [("1", 4, 8), ("0", 1, 2)]
