"""A packed module under torch.compile and torch.export."""

import copy
import io

import pytest
import torch
from containers import example, run_plain
from torch import nn
from torch.export import Dim
from torch.testing import assert_close

from densetbe.torch import optim, pack


class Model(nn.Module):
    def __init__(self, embeddings):
        super().__init__()
        self.emb = embeddings

    def forward(self, items):
        outputs = self.emb(items)
        if isinstance(outputs, dict):
            outputs["user"] += 1
            outputs = torch.cat(list(outputs.values()), dim=1)
        return outputs.sin()


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize(
    "options",
    [{}, {"concat": True}, {"weights_precision": "fp16", "grad_dtype": torch.float32}],
    ids=str,
)
@pytest.mark.parametrize("has_offsets", [True, False])
def test_a_whole_graph_trains_at_any_batch_size(options, has_offsets, device):
    container, inputs = example()
    container["tags"].mode = "max"
    eager = Model(pack(container, device=device, **options))
    model = copy.deepcopy(eager)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    for step, batch in enumerate((3, 5, 7)):
        items = inputs(batch, device)
        if not has_offsets:
            items["tags"] = items["tags"][0].view(batch, 2).clone()
        with torch.compiler.set_stance("fail_on_recompile" if step == 2 else "default"):
            found, expected = compiled(items), eager(items)
        assert_close(found, expected)
        for output in (found, expected):
            output.sum().backward()
        assert_close(next(model.parameters()).grad, next(eager.parameters()).grad)
        model.zero_grad(), eager.zero_grad()


def test_members_and_tables_compile_too():
    container, inputs = example()
    packed, ids = pack(container), inputs()["item"]

    def logits(ids):
        return packed["item"](ids) @ packed.table("item").T

    assert_close(torch.compile(logits, fullgraph=True, backend="aot_eager")(ids), logits(ids))


def test_a_compiled_sparse_step_is_the_eager_one():
    container, inputs = example()
    models, items = [Model(pack(container, sparse=True)) for _ in range(2)], inputs()
    for model in (models[0], torch.compile(models[1], backend="aot_eager")):
        optimizer = optim.SGD(model.emb, lr=0.1)
        model(items).sum().backward()
        optimizer.step()
    assert_close(models[0].state_dict(), models[1].state_dict())
    assert not torch.equal(models[0].state_dict()["emb.tags.weight"], container["tags"].weight)


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("options", [{}, {"concat": True, "weights_precision": "int8"}], ids=str)
def test_an_exported_program_takes_other_batches(options, strict, device):
    container, inputs = example()
    model, batch = Model(pack(container, device=device, **options)), Dim("batch")
    shapes = {
        "user": {0: batch},
        "item": {0: batch},
        "history": {0: batch, 1: Dim("length")},
        "tags": ({0: Dim("ids")}, {0: batch}),
    }
    program = torch.export.export(
        model, (inputs(3, device),), dynamic_shapes=(shapes,), strict=strict
    )
    assert sum("densetbe.lookup" in str(node.target) for node in program.graph.nodes) == 1
    torch.export.save(program, file := io.BytesIO())
    loaded = torch.export.load(io.BytesIO(file.getvalue())).module()
    for size in (6, 1):
        items = inputs(size, device)
        items["history"] = items["history"][:, :4]
        assert_close(loaded(items), model(items))


def test_unpacked_modules_export_without_densetbe():
    container, inputs = example()

    class Plain(nn.Module):
        def __init__(self):
            super().__init__()
            self.emb = pack(container).unpack()

        def forward(self, items):
            return run_plain(self.emb, items)

    program = torch.export.export(Plain(), (items := inputs(),))
    assert "densetbe" not in str(program.graph)
    assert_close(program.module()(items), run_plain(container, items))
