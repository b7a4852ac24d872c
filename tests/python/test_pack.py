"""A packed module's calls, options and refusals."""

import pytest
import torch
from containers import example, run_plain
from torch import nn
from torch.nn.utils import parametrize, prune
from torch.testing import assert_close

from densetbe.torch import check_faults, optim, pack
from densetbe.torch._passes import shortcut

t = torch.tensor


def test_fp16_tables_keep_the_models_fp32_outputs_until_it_is_converted(device):
    container, inputs = example()
    packed = pack(container, weights_precision=torch.float16, device=device)
    assert [p.dtype for p in packed.parameters()] == [torch.float16]
    expected = run_plain(container.half().float().to(device), items := inputs(device=device))
    assert_close(packed(items), expected)
    assert nn.Sequential(packed).bfloat16()[0](items)["user"].dtype == torch.bfloat16
    pinned = pack(container, output_dtype=torch.float32).half()
    assert pinned(items)["user"].dtype == torch.float32


def test_a_single_bag_keeps_its_last_bag_and_its_arguments():
    bag = nn.EmbeddingBag(9, 4, mode="sum")
    packed, batch = pack(bag), (t([1, 2, 3]), t([0, 2]), t([1.0, 2.0, 3.0]))
    expected = bag(*batch)
    assert_close(packed(*batch), expected)
    assert_close(packed(batch), expected)
    assert_close(packed(batch[0], offsets=batch[1], per_sample_weights=batch[2]), expected)
    assert (packed.num_embeddings, packed.embedding_dim, packed.mode) == (9, 4, "sum")
    assert_close(packed.weight, bag.weight)


def test_all_lookups_are_one_call_and_2d_ids_need_no_offsets(monkeypatch):
    container, inputs = example()
    packed, items, calls = pack(container), inputs(), []
    packed(items)
    forward = shortcut.forward
    monkeypatch.setattr(shortcut, "forward", lambda *a: calls.append(a) or forward(*a))
    packed(items)
    del items["tags"]
    packed(items)
    (*_, offsets, _, _, lengths), (*_, no_offsets, _, sizes, fixed_lengths) = calls
    assert (len(offsets), lengths) == (13, None)
    assert (no_offsets, sizes, fixed_lengths) == (None, [3, 3, 3, 0], [1, 1, 5, 0])


def test_concat_returns_what_the_kernel_wrote(monkeypatch):
    container, inputs = example()
    packed, written = pack(container, concat=True), []
    packed(inputs())
    forward = shortcut.forward
    monkeypatch.setattr(shortcut, "forward", lambda *a: written.append(forward(*a)) or written[-1])
    with torch.no_grad():
        assert packed(dict(reversed(inputs().items()))) is written[0]
    with pytest.raises(ValueError, match="concat=True needs one batch size"):
        packed(inputs() | {"user": t([1, 2])})
    with pytest.raises(ValueError, match="concat=True needs one batch size"):
        packed(inputs(4) | {"user": t([[1, 2], [3, 4]])})
    assert pack(container["user"], concat=True)(torch.ones(0, 2, 3).long()).shape == (0, 48)


def test_one_output_can_be_edited_in_place_after_another_was_used():
    container, inputs = example()
    packed, items = pack(container), inputs()
    for outputs in (packed(items), run_plain(container, items)):
        loss = outputs["user"].square().sum()
        outputs["item"] += 1
        (loss + outputs["item"].relu_().sum()).backward()
    expected = torch.cat([container[name].weight.grad.flatten() for name in ("user", "item")])
    assert_close(next(packed.parameters()).grad[: len(expected)], expected)


def test_members_can_still_be_reached_one_by_one():
    container, inputs = example()
    packed, items = pack(container, concat=True), inputs()
    assert (list(packed), len(packed), "tags" in packed) == (list(container), 4, True)
    assert_close(packed["tags"](*items["tags"]), container["tags"](*items["tags"]))
    assert_close(packed.user(items["user"]), container["user"](items["user"]))
    assert [m.embedding_dim for m in packed.values()] == [8, 8, 8, 4]
    nn.init.ones_(packed["item"].weight)
    assert packed["history"](items["history"]).eq(1).all()
    with pytest.raises(AttributeError):
        packed["item"].weight = container["item"].weight
    listed = pack(nn.ModuleList(container.values()))
    assert [m.num_embeddings for m in listed] == [20, 30, 30, 10]
    assert listed[-1].mode == "sum"


def test_what_is_set_on_a_members_weight_takes_effect_or_is_refused():
    packed = pack(example()[0], weights_precision="fp16")
    packed["tags"].weight.data = torch.ones(10, 4)
    assert packed.table("tags").eq(1).all()
    assert type(packed["tags"].weight * 2) is torch.Tensor
    with pytest.raises(ValueError, match="keeps its shape"):
        packed["tags"].weight.data = torch.ones(4)
    with pytest.raises(OverflowError, match="too large"):
        packed["tags"].weight.data = torch.full((10, 4), 1e6)
    for records in (True, False):
        with torch.set_grad_enabled(records), pytest.raises(RuntimeError, match="before pack"):
            packed["tags"].weight.requires_grad = False
    packed["tags"].weight.sum().backward()
    assert next(packed.parameters()).grad.sum() == 40


def test_what_is_set_on_a_member_is_refused_by_name():
    packed, single = pack(example()[0]), pack(nn.EmbeddingBag(3, 2))
    with pytest.raises(AttributeError, match="member 'user' cannot be replaced"):
        packed.user = nn.Embedding(3, 2)
    for member in (packed["tags"], single):
        with pytest.raises(AttributeError, match="the padding_idx of a packed member"):
            member.padding_idx = 0
        for other in (nn.Parameter(torch.ones(3, 2)), packed["user"].weight):
            with pytest.raises(AttributeError, match=r"with table\(\)"):
                member.weight = other
        with pytest.raises(RuntimeError, match="would miss the lookups' gradient"):
            member.weight.register_hook(lambda gradient: gradient)
        with torch.no_grad():
            member.weight *= 0
        assert not member.weight.any()
    with pytest.raises(TypeError, match="cannot be sliced"):
        pack([nn.Embedding(3, 2)])[:1]
    assert not pack({"training": nn.Embedding(3, 2)}).eval().training


def test_a_sparse_tables_weight_can_be_written_and_refuses_a_backward():
    packed = pack(example()[0], sparse=True)
    nn.init.ones_(packed["user"].weight)
    packed["tags"].weight.data.copy_(torch.ones(10, 4))
    assert all(packed.table_dict()[name].eq(1).all() for name in ("user", "tags"))
    with pytest.raises(RuntimeError, match="'user' has a sparse gradient"):
        packed["user"].weight.square().sum().backward()


def test_an_optimizer_warns_of_a_tie_that_was_cut():
    model = nn.ModuleDict({"word": nn.Embedding(5, 2), "head": nn.Linear(2, 5)})
    model.head.weight = model.word.weight
    model.word = pack(model.word)
    with pytest.warns(UserWarning, match="head.weight is a table that pack") as caught:
        optim.SGD(model)
    assert caught[0].filename == __file__


def test_a_table_carries_the_gradient_of_a_tied_softmax(device):
    plain = nn.Embedding(11, 6, device=device)
    packed, ids = (
        pack(nn.ModuleDict({"other": nn.Embedding(2, 3, device=device), "word": plain})),
        t([1, 4]),
    )
    ids = ids.to(device)
    nn.functional.cross_entropy(plain(ids) @ plain.weight.T, ids).backward()
    logits = packed({"word": ids})["word"] @ packed.table("word").T
    nn.functional.cross_entropy(logits, ids).backward()
    assert_close(next(packed.parameters()).grad[6:].view(11, 6), plain.weight.grad)


def test_a_table_is_refused_where_it_could_carry_nothing():
    container, _ = example()
    with pytest.raises(RuntimeError, match="'user' has a sparse gradient"):
        pack(container, sparse=True).table("user")
    with pytest.raises(RuntimeError, match="'user' is quantised"):
        pack(container).quantized("int8").table("user")
    with pytest.raises(KeyError, match="no member is named 'users'"):
        pack(container).table("users")


@pytest.mark.parametrize("in_backward", [False, True])
def test_sparse_training_is_the_plain_modules(device, in_backward):
    container, inputs = example()
    container["tags"].mode = "max"
    packed = pack(container.to(device), sparse=True)
    ours = optim.SGD(packed, lr=0.1, in_backward=in_backward)
    theirs = torch.optim.SGD(container.parameters(), lr=0.1)
    for _ in range(3):
        items = inputs(5, device)
        for outputs, optimizer in ((packed(items), ours), (run_plain(container, items), theirs)):
            sum(output.sin().sum() for output in outputs.values()).backward()
            optimizer.step()
            optimizer.zero_grad()
    assert_close(packed.state_dict(), container.state_dict())


@pytest.mark.parametrize("concat", [False, True])
@pytest.mark.parametrize("count", [1, 2])
def test_an_upstream_gradient_may_be_overwritten_before_the_sparse_step(device, concat, count):
    tables = nn.ModuleList(
        nn.Embedding.from_pretrained(torch.zeros(3, 2), False) for _ in range(count)
    )
    packed = pack(tables, sparse=True, concat=concat, device=device)
    optimizer, outputs = optim.SGD(packed, lr=1), packed([t([1], device=device)] * count)
    upstream = torch.ones(1, 2 * count if concat else 2, device=device)
    torch.autograd.backward(outputs, upstream if concat else [upstream] * count)
    upstream.fill_(7)
    optimizer.step()
    for table in packed.table_dict().values():
        assert table.tolist() == [[0, 0], [-1, -1], [0, 0]]


def test_sparse_gradients_go_by_member_and_leave_out_the_padding_row():
    container, _ = example()
    packed = pack(container, sparse=True)
    optimizer = optim.SGD(packed)
    sum(x.sum() for x in packed({"user": t([0, 3, 3]), "item": t([7])}).values()).backward()
    rows = {name: rows.tolist() for name, (rows, _) in packed.sparse_gradients().items()}
    assert rows == {"user": [3], "item": [7], "history": [7], "tags": []}
    optimizer.step()


def test_a_frozen_table_stays_frozen_under_torch_optim():
    container, inputs = example()
    container["user"].requires_grad_(False)
    packed = pack(container)
    optimizer = torch.optim.AdamW(packed.parameters(), weight_decay=0.5)
    sum(x.sum() for x in packed(inputs()).values()).backward()
    optimizer.step()
    assert torch.equal(packed.table("user"), container["user"].weight)
    assert not torch.equal(packed.table("tags"), container["tags"].weight)


def test_formats_by_name_leave_the_other_tables_training():
    container, inputs = example()
    packed = pack(container, weights_precision={"history": "int8", "user": "fp16"})
    found = [(p.dtype, p.requires_grad) for p in packed.parameters()]
    assert found == [(torch.float16, True), (torch.uint8, False), (torch.float32, True)]
    assert_close(packed(items := inputs()), run_plain(packed.unpack(), items))
    with pytest.raises(ValueError, match="two formats to the tied table"):
        pack(container, weights_precision={"history": "int8", "item": "fp16"})
    with pytest.raises(ValueError, match="users"):
        pack(container, weights_precision={"users": "int8"})


class Scaled(nn.Embedding):
    def forward(self, ids):
        return 2 * super().forward(ids)


def hooked():
    module = nn.Embedding(3, 2)
    module.register_forward_hook(lambda *_: None)
    return module


def with_hooked_weight(register):
    module = nn.Embedding(3, 2)
    register(module.weight, lambda _: None)
    return module


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: nn.Embedding(3, 2, max_norm=1.0), ValueError, "max_norm=1.0"),
        (lambda: nn.EmbeddingBag(3, 2, scale_grad_by_freq=True), ValueError, "scale_grad_by_freq"),
        (lambda: nn.Linear(3, 2), TypeError, "is Linear"),
        (lambda: nn.ModuleList([nn.Embedding(3, 2)]), TypeError, "is ModuleList"),
        (lambda: nn.Embedding(3, 2).double(), TypeError, "float64"),
        (lambda: Scaled(3, 2), ValueError, "a forward of its own"),
        (hooked, ValueError, "has hooks"),
        (lambda: with_hooked_weight(torch.Tensor.register_hook), ValueError, "gradient hooks"),
        (
            lambda: with_hooked_weight(torch.Tensor.register_post_accumulate_grad_hook),
            ValueError,
            "gradient hooks",
        ),
        (lambda: prune.identity(nn.Embedding(3, 2), "weight"), ValueError, "pruned"),
        (
            lambda: parametrize.register_parametrization(nn.Embedding(3, 2), "weight", nn.Tanh()),
            ValueError,
            "parametrized",
        ),
    ],
)
def test_what_cannot_be_kept_is_refused_with_the_members_name(make, error, message):
    with pytest.raises(error, match=f"'odd'.*{message}"):
        pack(nn.ModuleDict({"fine": nn.Embedding(3, 2), "odd": make()}))


def test_bad_containers_and_options_are_refused():
    with pytest.raises(ValueError, match="empty"):
        pack(nn.ModuleDict())
    with pytest.raises(TypeError, match="got Sequential"):
        pack(nn.Sequential(nn.Embedding(3, 2)))
    with pytest.raises(TypeError, match="no option pooling_mode"):
        pack(nn.Embedding(3, 2), pooling_mode="sum")
    with pytest.raises(NotImplementedError, match="make it a leaf"):
        torch.fx.symbolic_trace(nn.Sequential(pack(nn.Embedding(3, 2))))


@pytest.mark.parametrize(
    ("name", "item", "error", "message"),
    [
        ("users", t([1]), KeyError, "no member is named 'users'"),
        ("user", [1, 2], TypeError, "'user' has int for its ids"),
        ("user", t([1.0]), TypeError, "'user' has ids of torch.float32"),
        ("user", (t([1]), t([0])), TypeError, "takes ids alone"),
        ("user", t([1], device="meta"), ValueError, "on meta"),
        ("user", t([20]), IndexError, 'table "user"'),
        ("user", t([2**32 + 1]), IndexError, "4294967297"),
        ("user", t([[2**32 + 1, 0], [0, 0]])[:, 0], IndexError, "4294967297"),
        ("user", t([0]).expand(2**31), ValueError, "ids"),
        ("tags", t([1, 2]), ValueError, "'tags' has 1-D ids and no offsets"),
        ("tags", (t([[1, 2]]), t([0])), ValueError, "2-D ids and 1-D offsets"),
        ("tags", (t([1, 2]), t([1])), ValueError, "'tags' start at 1"),
        ("tags", (t([1, 2]), t([0, 3])), ValueError, "'tags' end at 3, past its 2 ids"),
        ("tags", (t([1, 2]), t([0, 2, 1])), ValueError, "'tags' decrease at position 2"),
        ("tags", (t([1, 2]), t([0, 2**32 + 1, 2])), ValueError, "'tags' decrease at position 2"),
        ("tags", (t([1, 2]), t([0]), t([1.0])), ValueError, r"per_sample_weights of shape \(1,\)"),
        ("tags", (t([1]), t([0]), None, None), TypeError, "4 parts"),
        ("history", (t([[1]]), None, t([[1.0]])), NotImplementedError, "need mode='sum'"),
    ],
)
def test_bad_input_names_its_member(name, item, error, message):
    container, inputs = example()
    with pytest.raises(error, match=message):
        pack(container)(inputs() | {name: item})


@pytest.mark.parametrize("offsets", [[1, 2, 3], [0, 1, 2], [0, 1, 4]])
def test_wrong_ends_never_move_ids_to_a_neighbour(offsets, device):
    bags = [nn.EmbeddingBag(5, 2, include_last_offset=True, device=device) for _ in range(3)]
    ids, good, bad = (t(each, device=device) for each in ([1, 2, 3], [0, 1, 3], offsets))
    packed = pack(bags)
    for call in (packed, torch.compile(packed, fullgraph=True, backend="eager")):
        with pytest.raises(ValueError, match="offsets"):
            call([(ids, good), (ids, bad), (ids, good)]), check_faults()


def test_ids_that_no_bag_has_reach_no_other():
    bags = [nn.EmbeddingBag(5, 2) for _ in range(2)]
    items = [(t([1, 2]), t([0])), (t([3, 4]), t([], dtype=torch.int64))]
    assert_close(pack(bags)(items), [bag(*item) for bag, item in zip(bags, items, strict=True)])


def test_bad_ids_can_be_skipped(device):
    table = nn.Embedding(5, 2, device=device)
    found = pack(table, on_bad_index="skip")(t([-1, 2], device=device))
    assert_close(found, torch.stack([torch.zeros(2, device=device), table.weight[2]]))
    assert check_faults() == 1


def test_more_members_than_fixed_length_bags_allow():
    shared = nn.Embedding(3, 2)
    outputs = pack([shared] * 4100)([t([index % 3]) for index in range(4100)])
    assert_close(torch.cat(outputs), shared(torch.arange(4100) % 3))
