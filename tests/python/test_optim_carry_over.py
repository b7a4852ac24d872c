"""Training goes on from the state of a plain model's torch.optim optimizer."""

import copy
import warnings

import pytest
import torch
from problems import assert_same_bits
from torch import nn
from torch.optim.lr_scheduler import CosineAnnealingLR, LambdaLR, StepLR

from densetbe.torch import optim, pack

# "user" and "item" are alike, so that only their order or their names tell them apart.
SHAPES = {"user": (6, 4), "frozen": (5, 2), "item": (6, 4), "tag": (3, 3)}
STEPS = 4
ATOL = 2 * STEPS * 2**-22  # weights are below 4, so two last places for each step


class Model(nn.Module):
    def __init__(self, device="cpu", sparse=False, shapes=SHAPES):
        super().__init__()
        torch.manual_seed(0)
        self.emb = nn.ModuleDict(
            {name: nn.EmbeddingBag(*shape, sparse=sparse) for name, shape in shapes.items()}
        )
        self.emb["frozen"].requires_grad_(False)
        self.emb["tied"] = nn.EmbeddingBag(*shapes["item"], sparse=sparse)
        self.emb["tied"].weight = self.emb["item"].weight
        self.top = nn.Linear(sum(bag.embedding_dim for bag in self.emb.values()), 2)
        self.to(device)

    def loss(self, seed, names):
        generator, device = torch.Generator().manual_seed(seed), self.top.weight.device
        outputs = []
        for name, bag in self.emb.items():
            ids = torch.randint(bag.num_embeddings, (4, 2), generator=generator).to(device)
            outputs.append(bag(ids) if names is None or name in names else bag(ids).detach())
        return (self.top(torch.cat(outputs, 1)) - 1).square().sum()


def train(model, optimizers, seeds, names=None):
    for seed in seeds:
        model.zero_grad()
        with torch.sparse.check_sparse_tensor_invariants():
            model.loss(seed, names).backward()
            for optimizer in optimizers:
                optimizer.step()


def started(build, **options):
    """A plain model with its optimizer after some steps, and a copy of both to be packed."""
    model = Model(**options)
    optimizer = build(model)
    train(model, [optimizer], range(3))
    model.zero_grad()
    return (model, optimizer), copy.deepcopy((model, optimizer))


def assert_goes_on_alike(plain, old, packed, *new):
    before = copy.deepcopy(plain.state_dict())
    train(plain, [old], range(3, 3 + STEPS))
    train(packed, new, range(3, 3 + STEPS))
    assert (plain.emb["user"].weight - before["emb.user.weight"]).abs().max() > 1000 * ATOL
    torch.testing.assert_close(packed.state_dict(), plain.state_dict(), rtol=0, atol=ATOL)


def in_groups(model, named=False):
    """Not in the container's order."""
    own = {"tag": {"lr": 0.02, "weight_decay": 0.2}, "item": {}, "user": {"weight_decay": 0}}
    weights = {name: model.emb[name].weight for name in own}
    return [
        {"params": [(f"emb.{name}.weight", weights[name]) if named else weights[name]], **own[name]}
        for name in own
    ]


CONVERSIONS = [
    ("SGD", {"lr": 0.05, "weight_decay": 0.1}, optim.SGD, False),
    ("SGD", {"lr": 0.05}, optim.SGD, True),
    ("Adagrad", {"lr": 0.1, "initial_accumulator_value": 0.5, "eps": 0.1}, optim.Adagrad, True),
    ("Adagrad", {"lr": 0.1, "weight_decay": 0.1}, optim.Adagrad, False),
    ("Adam", {"lr": 0.05, "betas": (0.5, 0.9), "eps": 1e-3}, optim.AdamW, False),
    ("AdamW", {"lr": 0.05, "weight_decay": 0.3}, optim.AdamW, False),
    ("SparseAdam", {"lr": 0.05, "eps": 1e-12}, optim.AdamW, True),
]


@pytest.mark.parametrize(("name", "settings", "kind", "sparse"), CONVERSIONS)
@pytest.mark.parametrize("route", ["state dict", "carry_over"])
def test_training_goes_on_as_the_plain_models(device, name, settings, kind, sparse, route):
    plain, (model, old) = started(
        lambda m: getattr(torch.optim, name)(m.emb.parameters(), **settings),
        device=device,
        sparse=sparse,
    )
    model.emb = pack(model.emb)
    new = kind(model) if kind is optim.AdamW else kind(model, decoupled_weight_decay=True)
    new.load_state_dict(old.state_dict()) if route == "state dict" else optim.carry_over(old, new)
    assert len(new.param_groups) == 2 and len(new.state) == 1  # the frozen table costs nothing
    assert_goes_on_alike(*plain, model, new)


@pytest.mark.parametrize(
    "parameters",
    [
        lambda m: [each for each in m.emb.parameters() if each.requires_grad],
        lambda m: list(m.emb.named_parameters())[::-1],
        lambda m: [(f"module.{name}", each) for name, each in m.emb.named_parameters("emb")],
        lambda m: [("tied.weight", m.emb.item.weight), *list(m.emb.named_parameters())[::3]],
        lambda m: in_groups(m, named=True),
    ],
    ids=["without the frozen", "names", "names under DDP", "a tied name", "named groups"],
)
@pytest.mark.parametrize("root", ["model", "container"])
def test_a_state_dict_finds_each_table(parameters, root):
    plain, (model, old) = started(lambda m: torch.optim.AdamW(parameters(m), lr=0.05))
    model.emb = pack(model.emb)
    new = optim.AdamW(model if root == "model" else model.emb)
    new.load_state_dict(old.state_dict())
    assert_goes_on_alike(*plain, model, new)


def test_unnamed_groups_are_told_by_their_shapes_or_refused():
    shapes = SHAPES | {"user": (7, 4)}
    plain, (model, old) = started(lambda m: torch.optim.AdamW(in_groups(m), 0.05), shapes=shapes)
    model.emb = pack(model.emb)
    new = optim.AdamW(model)
    new.load_state_dict(old.state_dict())
    assert_goes_on_alike(*plain, model, new)

    (model, old), _ = started(lambda m: torch.optim.AdamW(in_groups(m)))
    with pytest.raises(ValueError, match="neither names nor shapes tell"):
        optim.AdamW(pack(model.emb)).load_state_dict(old.state_dict())


@pytest.mark.parametrize("named", [False, True])
def test_a_state_dict_serves_several_packed_modules(named):
    model = nn.Sequential(nn.Embedding(3, 2), nn.ModuleList(nn.Embedding(3, 2) for _ in range(2)))
    if named:
        model.append(nn.Linear(2, 3))
    old = torch.optim.Adagrad(model.named_parameters() if named else model.parameters())
    for number, state in enumerate(old.state.values()):
        state["sum"].fill_(number)
    model[0], model[1] = pack(model[0]), pack(model[1])
    new = optim.RowWiseAdagrad(model)
    new.load_state_dict(old.state_dict())
    assert [state["sum"].tolist() for state in new.state.values()] == [[0] * 3, [1] * 3 + [2] * 3]


def test_a_state_dict_of_torch_optim_on_the_flat_weights_loads_too():
    model = Model()
    model.emb = pack(model.emb)
    old = torch.optim.AdamW(model.emb.parameters(), lr=0.05)
    train(model, [old], range(3))
    resumed = copy.deepcopy(model)
    new = optim.AdamW(resumed)
    new.load_state_dict(old.state_dict())
    assert_goes_on_alike(model, old, resumed, new)


@pytest.mark.parametrize("name", ["SGD", "Adagrad", "AdamW"])
def test_groups_become_per_table_and_other_layers_go_to_torch_optim(device, name):
    def build(model):
        top = {"params": model.top.parameters(), "lr": 0.01}
        top |= {"momentum": 0.5} if name == "SGD" else {}
        return getattr(torch.optim, name)([top, *in_groups(model)], lr=0.04, weight_decay=0.1)

    plain, (model, old) = started(build, device=device)
    model.emb = pack(model.emb)
    new = getattr(optim, name)(model, per_table={"tied": {"lr": 9, "weight_decay": 9}})
    rest = getattr(torch.optim, name)(optim.other_parameters(model))
    optim.carry_over(old, new)
    optim.carry_over(old, rest)
    assert new.param_groups[0]["per_table"] == {
        "item": {"weight_decay": 0.1},
        "tag": {"lr_factor": 0.5, "weight_decay": 0.2},
    }
    assert_goes_on_alike(*plain, model, new, rest)


def test_the_constructors_per_table_stays_where_the_old_tables_are_alike():
    model = Model()
    old = torch.optim.SGD(model.parameters(), lr=0.5)
    new = optim.SGD(pack(model.emb), lr=1, seed=7, per_table={"tied": {"lr": 2}})
    optim.carry_over(old, new)
    group = new.param_groups[0]
    assert (group["lr"], group["seed"], group["per_table"]) == (0.5, 7, {"item": {"lr_factor": 2}})
    assert group.keys() == {"params", "lr", "stochastic_rounding", "seed", "per_table"}


def test_a_scheduler_goes_on_from_a_warm_up_at_zero():
    model = Model()
    old = torch.optim.SGD(in_groups(model), lr=0.04)
    LambdaLR(old, lambda step: step / 2)
    new = optim.SGD(pack(model.emb))
    optim.carry_over(old, new)
    LambdaLR(new, lambda step: step / 2, last_epoch=0)
    assert [group["lr"] for group in new.param_groups] == [0.02, 0.02]
    assert new.param_groups[0]["per_table"]["tag"]["lr_factor"] == 0.5


@pytest.mark.parametrize("kind", [StepLR, CosineAnnealingLR])
@pytest.mark.parametrize("steps", [0, 3, 4])
def test_a_new_scheduler_goes_on_as_the_guide_says(kind, steps):
    def rates(optimizer, scheduler, count):
        found = []
        for _ in range(count):
            found.append(optimizer.param_groups[0]["lr"])
            optimizer.step()
            scheduler.step()
        return found

    model = Model()
    old = torch.optim.SGD(model.parameters(), lr=0.04)
    old_scheduler = kind(old, 4)
    rates(old, old_scheduler, steps)
    optim.carry_over(old, new := optim.SGD(pack(model.emb)))
    scheduler = kind(new, 4, last_epoch=old_scheduler.last_epoch - 1)
    optim.carry_over(old, new)
    assert rates(new, scheduler, 6) == pytest.approx(rates(old, old_scheduler, 6))


@pytest.mark.parametrize(
    ("name", "kind", "key"),
    [("Adagrad", optim.RowWiseAdagrad, "sum"), ("Adam", optim.RowWiseAdam, "exp_avg_sq")],
)
def test_a_row_wise_state_is_the_one_that_it_would_have_gathered(device, name, kind, key):
    """At a rate of 0 both see the same gradients."""
    (model, old), _ = started(
        lambda m: getattr(torch.optim, name)(m.parameters(), 0), device=device
    )
    model.emb = pack(model.emb)
    gathered, new = kind(model, lr=0), kind(model)
    train(model, [gathered], range(3))
    optim.carry_over(old, new)
    ours, expected = (each.state_dict()["state"][0] for each in (new, gathered))
    assert ours[key].shape == (15,) and ours[key].any()
    torch.testing.assert_close(ours, expected, rtol=1e-5, atol=1e-7)


def test_sixteen_bit_tables_keep_the_state_in_fp32_or_are_refused():
    (model, old), _ = started(lambda m: torch.optim.Adagrad(m.parameters()))
    sums = [old.state[model.emb[name].weight]["sum"].flatten() for name in ("user", "item", "tag")]
    model.emb = pack(model.emb, weights_precision=torch.float16)
    new = optim.Adagrad(model)
    optim.carry_over(old, new)
    assert_same_bits([new.state_dict()["state"][0]["sum"]], [torch.cat(sums)])
    with pytest.raises(ValueError, match=r"would round the state to torch\.float16"):
        optim.carry_over(old, torch.optim.Adagrad(model.parameters()))


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("SGD", {"momentum": 0.9, "nesterov": True}),
        ("Adagrad", {"lr_decay": 0.1}),
        ("Adam", {"weight_decay": 0.1, "amsgrad": True}),
        ("AdamW", {}),
    ],
)
def test_torch_optim_goes_on_with_the_flat_weights_and_the_other_layers(device, name, settings):
    kind = getattr(torch.optim, name)

    def groups(model):
        return [{"params": model.emb.parameters()}, {"params": model.top.parameters(), "lr": 0.005}]

    plain, (model, old) = started(lambda m: kind(groups(m), lr=0.02, **settings), device=device)
    before = copy.deepcopy(old.state_dict())
    model.emb = pack(model.emb)
    with pytest.raises(ValueError, match=r"differ in lr, 0\.02 and 0\.005; give the new optimizer"):
        optim.carry_over(old, kind(model.parameters()))
    new = kind(groups(model))
    optim.carry_over(old, new)
    assert_goes_on_alike(*plain, model, new)
    torch.testing.assert_close(old.state_dict()["state"], before["state"], rtol=0, atol=0)


@pytest.mark.parametrize("name", ["Adagrad", "AdamW"])
@pytest.mark.parametrize("module", [optim, torch.optim])
def test_step_counts_that_differ_are_reported_where_they_matter(name, module):
    model = Model()
    old = getattr(torch.optim, name)(model.parameters())
    train(model, [old], [0], names=["user", "item"])
    train(model, [old], [1], names=["user"])
    model.emb = pack(model.emb)
    new = getattr(module, name)(model if module is optim else model.parameters())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        optim.carry_over(old, new)
    assert ["['item: 1', 'tag: 0']" in str(each.message) for each in caught] == [True] * (
        name == "AdamW"
    )
    assert new.state_dict()["state"][0]["step"] == 2


@pytest.mark.parametrize(
    ("name", "settings", "kind", "message"),
    [
        ("SGD", {"momentum": 0.9}, optim.SGD, "sets momentum"),
        ("SGD", {"maximize": True}, optim.SGD, "sets maximize"),
        ("Adagrad", {"lr_decay": 0.1}, optim.Adagrad, "sets lr_decay"),
        ("Adagrad", {"eps": 0}, optim.Adagrad, "eps is 0"),
        ("Adam", {"amsgrad": True}, optim.AdamW, "sets amsgrad"),
        ("Adam", {"weight_decay": 0.1}, optim.RowWiseAdam, "Adam's weight_decay"),
        ("Adagrad", {}, optim.SGD, "of Adagrad does not convert to SGD"),
        ("AdamW", {}, optim.Adagrad, "of AdamW does not convert to Adagrad"),
        *(
            (name, {}, optim.AdamW, f"of {name} does not convert to AdamW")
            for name in ("SGD", "RAdam", "NAdam", "Adamax", "RMSprop", "Adadelta", "Adafactor")
        ),
    ],
)
def test_what_does_not_convert_is_refused_by_name(name, settings, kind, message):
    (model, old), _ = started(lambda m: getattr(torch.optim, name)(m.emb.parameters(), **settings))
    new = kind(pack(model.emb), lr=0.5)
    before = copy.deepcopy(new.state_dict())
    with pytest.raises(ValueError, match=message):
        new.load_state_dict(old.state_dict())
    with pytest.raises(ValueError, match=message):
        optim.carry_over(old, new)
    assert new.state_dict()["param_groups"] == before["param_groups"]
    assert_same_bits(new.state_dict()["state"][0].values(), before["state"][0].values())


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        (
            lambda m: m.parameters(),
            r"has 6 parameters and no names.* 4, of which 3 train.*carry_over",
        ),
        (lambda m: list(m.emb.parameters())[::-1], r"'sum' of table 'user' is \(3, 3\)"),
        (lambda m: list(m.named_parameters())[1:], r"no set of parameters with names like"),
        (lambda m: m.emb.named_parameters("other"), r"no set of parameters with names like"),
    ],
)
def test_a_state_dict_of_other_parameters_is_refused(parameters, message):
    model = Model()
    saved = torch.optim.Adagrad(parameters(model)).state_dict()
    model.emb = pack(model.emb)
    with pytest.raises(ValueError, match=message):
        optim.Adagrad(model).load_state_dict(saved)


def test_another_layers_state_does_not_pass_for_a_tables():
    tables, head = nn.ModuleList([nn.Embedding(3, 2), nn.Embedding(3, 2)]), nn.Linear(2, 3, False)
    tables[0].requires_grad_(False)
    old = torch.optim.AdamW([tables[1].weight, head.weight])
    head(tables[1](torch.tensor([0]))).sum().backward()
    old.step()
    with pytest.raises(ValueError, match="frozen table '0' would have been trained"):
        optim.AdamW(pack(tables)).load_state_dict(old.state_dict())


def test_names_that_fit_in_two_ways_are_refused():
    model = nn.ModuleDict({"a": Model().emb, "b": Model().emb})
    both, one = (torch.optim.SGD(each.named_parameters()).state_dict() for each in (model, model.a))
    model.a, model.b = pack(model.a), pack(model.b)
    with pytest.raises(ValueError, match="several sets of parameters"):
        optim.SGD(model.a).load_state_dict(both)
    with pytest.raises(ValueError, match="names fit several of these modules"):
        optim.SGD(model).load_state_dict(one)


def test_optimizers_that_do_not_belong_together_are_refused():
    model = Model()
    plain, packed, sparse = model.emb, pack(model.emb), pack(model.emb, sparse=True)
    adam, groups = torch.optim.AdamW(plain.parameters()), in_groups(model)
    groups[0]["eps"] = 0.5
    subclass = type("AdamW", (torch.optim.AdamW,), {"__module__": "mine"})
    for old, new, message in [
        (adam, optim.AdamW(copy.deepcopy(packed)), "none of the new one's parameters"),
        (adam, torch.optim.AdamW(copy.deepcopy(packed).parameters()), "none of the new one's"),
        (torch.optim.AdamW([plain.user.weight]), optim.AdamW(packed), r"lacks .*\['item', 'tag'\]"),
        (torch.optim.AdamW(groups), optim.AdamW(packed), "differ in eps"),
        (
            torch.optim.SGD(in_groups(model)),
            torch.optim.SGD(packed.parameters()),
            "only densetbe's",
        ),
        (subclass(plain.parameters()), optim.AdamW(packed), r"of mine\.AdamW does not convert"),
        (adam, torch.optim.Adam(packed.parameters()), "of AdamW does not convert to Adam"),
        (adam, torch.optim.AdamW(sparse.parameters()), "cannot go on with sparse packed tables"),
        (*(torch.optim.Adafactor(m.parameters()) for m in (plain, packed)), "Adafactor cannot"),
    ]:
        with pytest.raises(ValueError, match=message):
            optim.carry_over(old, new)
    with pytest.raises(TypeError, match="old is dict"):
        optim.carry_over(adam.state_dict(), optim.AdamW(packed))


def test_two_old_optimizers_each_bring_their_own_tables():
    plain = nn.ModuleDict({"a": nn.Embedding(3, 2, sparse=True), "b": nn.Embedding(3, 2)})
    first = torch.optim.SparseAdam(plain.a.parameters(), lr=1)
    second = torch.optim.Adam(plain.b.parameters(), lr=2)
    for module, old, steps in ((plain.a, first, 1), (plain.b, second, 2)):
        module(torch.tensor([0])).sum().backward()
        for _ in range(steps):
            old.step()
    new = optim.AdamW(pack(plain))
    for old, lacking in ((first, "b"), (second, "a")):
        with pytest.warns(UserWarning, match=rf"does not have \['{lacking}'\]"):
            optim.carry_over(old, new)
    assert [group["lr"] for group in new.param_groups] == [1, 2]
    assert [state["step"] for state in new.state.values()] == [1, 2]
