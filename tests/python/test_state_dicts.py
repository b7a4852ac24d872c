"""A state dict loads into the tables that it came from, averaged or not, and into no others."""

import copy
import io

import pytest
import torch
from problems import assert_same_bits, ints
from torch import nn
from torch.optim import swa_utils

from densetbe.torch import DenseTBE

SMALL = [(1000, 16), (1000, 16), (24, 16)]
LARGE = [(1_009_000, 16), (7, 16), (765_433, 16), (3, 16)]


def named(names, device="cpu", features=None):
    return DenseTBE([(3, 4)] * len(names), features, table_names=list(names), device=device)


def through_a_file(state):
    file = io.BytesIO()
    torch.save(state, file)
    file.seek(0)
    return torch.load(file, weights_only=True)


def nested(module):
    return nn.Sequential(nn.ModuleDict({"tables": module}))


@pytest.mark.parametrize("options", [{}, {"assign": True}, {"strict": False}])
@pytest.mark.parametrize("wrap", [lambda module: module, nested])
@pytest.mark.parametrize(
    ("saved", "own", "message"),
    [
        ("abc", "acb", "'b' is table 1 there, and table 2 here"),
        ("abc", "bcd", "'b' is table 1 there, and table 0 here"),
        ("012", "102", "'0' is table 0 there, and table 1 here"),
    ],
)
def test_tables_in_another_order_are_refused(device, saved, own, message, wrap, options):
    model = wrap(named(own, device))
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(RuntimeError, match=message):
        model.load_state_dict(through_a_file(wrap(named(saved, device)).state_dict()), **options)
    assert_same_bits(model.state_dict().values(), before.values())


@pytest.mark.parametrize(
    ("saved", "own"), [("abc", "abc"), ("abc", "axc"), ("012", "abc"), ("023", "012")]
)
def test_renamed_tables_load_by_position(saved, own):
    source, target = named(saved), named(own)
    target.load_state_dict(through_a_file(source.state_dict()))
    assert torch.equal(target.weights, source.weights)
    assert target.table_names == list(own)


@pytest.mark.parametrize("carry", [dict, copy.deepcopy, through_a_file])
def test_the_order_is_known_after_keys_are_renamed(carry):
    wrapped = nn.ModuleDict({"module": named("ab")}).state_dict()
    state = carry({key.removeprefix("module."): value for key, value in wrapped.items()})
    with pytest.raises(RuntimeError, match="'a' is table 0 there, and table 1 here"):
        named("ba").load_state_dict(state)
    target = named("ab")
    target.load_state_dict(state)
    assert torch.equal(target.weights, state["weights"])


def test_bare_tensors_load_by_position():
    source, target = named("ab"), named("ba")
    target.load_state_dict({key: value.clone() for key, value in source.state_dict().items()})
    assert torch.equal(target.weights, source.weights)


def test_the_order_does_not_matter_when_the_tables_are_left_out():
    state = named("ab").state_dict()
    del state["weights"]
    assert named("ba").load_state_dict(state, strict=False).missing_keys == ["weights"]


@pytest.mark.parametrize("features", [[1, 0], [0, 0], [0, 1, 1]])
def test_features_that_read_other_tables_are_refused(features):
    with pytest.raises(RuntimeError, match="other tables or features"):
        named("ab").load_state_dict(named("ab", features=features).state_dict())


def test_the_shape_of_a_table_that_no_feature_reads_counts():
    source = DenseTBE([(4, 4), (2, 4)], [0], use_cpu=True)
    with pytest.raises(RuntimeError, match=r"table 0 is \(4, 4\) there, and \(5, 4\) here"):
        DenseTBE([(5, 4), (1, 4)], [0], use_cpu=True).load_state_dict(source.state_dict())


def averaged(module, decay=0.9999, updates=200):
    average = swa_utils.get_ema_multi_avg_fn(decay)
    model = swa_utils.AveragedModel(module, multi_avg_fn=average, use_buffers=True)
    for _ in range(updates):
        model.update_parameters(module)
    return model


def drifted(module, decay=0.9999):
    """A state dict whose buffers alone have been through a long moving average."""
    state = module.state_dict()
    for name, buffer in module.named_buffers():
        for _ in range(2000):
            state[name].copy_(state[name] * decay + buffer * (1 - decay))
    assert state["hash_size_cumsum"].tolist() != module.hash_size_cumsum.tolist()
    return state


def empty(shapes):
    """The pages of large tables stay untouched."""
    return DenseTBE(shapes, device="meta").to_empty(device="cpu")


@pytest.mark.parametrize("carry", [through_a_file, dict])
def test_a_moving_average_computes_right_and_loads(device, carry):
    module = DenseTBE(SMALL, device=device)
    model = averaged(module)
    assert model.module.hash_size_cumsum[1] == 999
    batch = ints(device, [999, 0, 23], range(4))
    assert torch.equal(model(*batch), module(*batch))

    state = carry(model.state_dict())
    assert state["module.hash_size_cumsum"].tolist() == [0, 1000, 2000, 2024]
    resumed = averaged(DenseTBE(SMALL, device=device), updates=0)
    resumed.load_state_dict(state)
    assert torch.equal(resumed(*batch), module(*batch))


@pytest.mark.parametrize("shapes", [SMALL, [(1000, 128), (1000, 1)]])
def test_an_average_that_was_saved_with_its_drift_and_no_metadata_loads(shapes):
    source, target = DenseTBE(shapes, use_cpu=True), DenseTBE(shapes, use_cpu=True)
    target.load_state_dict(dict(drifted(source)))
    assert_same_bits([target.weights, *target.buffers()], [source.weights, *source.buffers()])


@pytest.mark.parametrize("decay", [0.9999, 0.99999])
def test_an_average_of_large_state_dicts_loads(decay):
    source, target = empty(LARGE), empty(LARGE)
    target.load_state_dict(drifted(source, decay), assign=True)
    assert target.weights.data_ptr() == source.weights.data_ptr()
    assert_same_bits(target.buffers(), source.buffers())


def test_a_drift_that_could_hide_other_tables_is_refused_with_a_remedy():
    source, target = empty(LARGE), empty(LARGE)
    state = dict(drifted(source))
    with pytest.raises(RuntimeError, match=r"If only averaging has changed it, delete D_offsets"):
        target.load_state_dict(state, assign=True)
    target.load_state_dict({"weights": state["weights"]}, strict=False, assign=True)
    assert target.weights.data_ptr() == source.weights.data_ptr()


@pytest.mark.parametrize("carry", [copy.copy, dict])
@pytest.mark.parametrize("save", [DenseTBE.state_dict, drifted])
@pytest.mark.parametrize(
    ("saved", "own"),
    [
        ([(999, 16), (1001, 16), (24, 16)], SMALL),
        ([(1001, 16), (999, 16), (24, 16)], SMALL),
        ([LARGE[k] for k in (0, 3, 2, 1)], LARGE),
    ],
)
def test_shapes_within_a_drift_of_each_other_are_refused(saved, own, save, carry):
    with pytest.raises(RuntimeError, match="saved from other tables"):
        empty(own).load_state_dict(carry(save(empty(saved))), assign=True)


def test_other_tables_filled_into_a_modules_own_state_dict_are_refused():
    """As torch.distributed.checkpoint fills one, which leaves its metadata."""
    module = empty(LARGE)
    state = module.state_dict()
    state.update(empty([LARGE[k] for k in (0, 3, 2, 1)]).state_dict())
    with pytest.raises(RuntimeError, match="saved from other tables"):
        module.load_state_dict(state, assign=True)
