"""Large CPU gradients and outputs use memory again, but never memory that is still in use."""

import copy
import gc
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from problems import spare_address_space

from densetbe import Tables
from densetbe.torch import DenseTBE, optim, release_memory

ROWS, WIDTH = 2**14, 64
GRADIENT_BYTES = ROWS * WIDTH * 4

HOLDERS = {
    "tensor": lambda tensor: tensor,
    "view": lambda tensor: tensor[:WIDTH],
    "detached": torch.Tensor.detach,
    "array": lambda tensor: tensor.numpy(),
    "storage": torch.Tensor.untyped_storage,
    "dlpack": torch.from_dlpack,
}


@pytest.fixture
def module():
    gc.collect()
    release_memory()
    return DenseTBE([(ROWS, WIDTH)], use_cpu=True)


def gradient_of(module, row):
    module(torch.tensor([row]), torch.tensor([0, 1])).sum().backward()
    gradient, module.weights.grad = module.weights.grad, None
    return gradient


def assert_only_row(gradient, row):
    assert gradient.nonzero().flatten().tolist() == list(range(row * WIDTH, (row + 1) * WIDTH))


def large_output(module, samples=ROWS):
    return module(torch.arange(samples) % ROWS, torch.arange(samples + 1))


@pytest.mark.parametrize("pooling", ["sum", "mean", "none"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_dropped_gradient_is_used_again_and_cleared_whole(dtype, pooling):
    release_memory()
    module = DenseTBE([(ROWS - 3, WIDTH), (3, WIDTH)], [0], dtype, pooling, use_cpu=True)
    first = gradient_of(module, 0)
    address = first.data_ptr()
    first.fill_(7)  # as an all-reduce or weight decay would
    del first
    second = gradient_of(module, 5)
    assert second.data_ptr() == address
    assert_only_row(second, 5)


@pytest.mark.parametrize("samples", [0, 3])
def test_a_batch_without_ids_clears_a_used_gradient(module, samples):
    gradient_of(module, 0).fill_(7)
    nothing = torch.zeros(0, dtype=torch.long)
    module(nothing, torch.zeros(samples + 1, dtype=torch.long)).sum().backward()
    assert not module.weights.grad.any()


def test_a_used_gradient_has_the_bits_of_a_new_one(module):
    tiny = torch.tensor([1e-30])
    bits = []
    for _ in range(2):
        output = module(torch.tensor([0]), torch.tensor([0, 1]), tiny)
        output.backward(-tiny.expand_as(output))  # the product underflows to -0
        bits.append(module.weights.grad[:WIDTH].view(torch.int32).tolist())
        module.weights.grad = None
    assert bits[0] == bits[1]


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_a_gradient_is_not_handed_out_while_anything_refers_to_it(module, hold):
    first = gradient_of(module, 0)
    address = first.data_ptr()
    holder = hold(first)
    del first
    gc.collect()
    second = gradient_of(module, 5)
    assert second.data_ptr() != address
    if isinstance(holder, torch.UntypedStorage):
        holder = torch.empty(0).set_(holder)
    assert_only_row(torch.as_tensor(holder), 0)
    del holder
    assert gradient_of(module, 5).data_ptr() == address


def test_gradients_accumulate(module):
    for _ in range(3):
        module(torch.tensor([2]), torch.tensor([0, 1])).sum().backward()
    assert_only_row(module.weights.grad, 2)
    assert module.weights.grad.sum() == 3 * WIDTH


def test_an_output_that_a_graph_saved_is_not_handed_out(module):
    scale = torch.ones((), requires_grad=True)
    with torch.no_grad():
        module.weights.fill_(1)
        output = large_output(module)
    loss = (output * scale).sum()
    del output
    with torch.no_grad():
        module.weights.fill_(2)
        large_output(module)
    loss.backward()
    assert scale.grad == ROWS * WIDTH


def test_a_large_output_can_be_edited_in_place(module):
    large_output(module).mul_(3).sum().backward()
    assert module.weights.grad.eq(3).all()


def test_releasing_frees_idle_memory_alone(module):
    kept = gradient_of(module, 0)
    gradient_of(module, 1)
    assert GRADIENT_BYTES <= release_memory() < 2 * GRADIENT_BYTES
    assert_only_row(kept, 0)
    del kept  # it was lent before the release, so it is freed and not kept
    assert release_memory() == 0


@pytest.mark.parametrize(
    "make_another", [copy.deepcopy, lambda _: DenseTBE([(ROWS, WIDTH)], use_cpu=True)]
)
def test_deleting_a_module_frees_the_kept_memory(module, make_another):
    another = make_another(module)
    gradient_of(another, 0)
    del another
    gc.collect()
    assert release_memory() == 0


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_keeps_no_idle_block(module):
    gradient_of(module, 0)
    if (child := os.fork()) == 0:
        os._exit(release_memory() != 0)
    assert os.waitpid(child, 0)[1] == 0
    assert release_memory() >= GRADIENT_BYTES


def test_a_gradient_that_is_mostly_untouched_is_not_kept(module):
    large = DenseTBE([(4 * ROWS, WIDTH)], use_cpu=True)
    assert_only_row(gradient_of(large, 3), 3)
    assert release_memory() == 0


def test_growing_batches_do_not_pile_up_memory(module):
    with torch.no_grad():
        for step in range(12):
            largest = large_output(module, int(ROWS * 1.2**step)).nbytes
    assert largest <= release_memory() <= 1.5 * largest


def test_threads_never_share_a_block(module):
    def look_up(row):
        ids, offsets = torch.full((ROWS,), row), torch.arange(ROWS + 1)
        with torch.no_grad():
            expected = module.split_embedding_weights()[0][row]
            return all(module(ids, offsets).eq(expected).all() for _ in range(10))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(look_up, range(8)))


# Of FP32. Past 64 MiB, malloc cannot serve a request from address space that it holds already.
MANY = 20 * 2**20
ONE_BAG = torch.tensor([0]), torch.tensor([0, 1])


def large_tables(dtype=torch.float32, **options):
    module = DenseTBE([(MANY // WIDTH, WIDTH)], None, dtype, device="meta", **options)
    return module.to_empty(device="cpu")


def for_an_output(module, _):
    offsets = torch.zeros(MANY // WIDTH + 1, dtype=torch.long)
    return lambda: module(ONE_BAG[0], offsets)


def for_a_copy_of_the_ids(module, _):
    return lambda: module(ONE_BAG[0].expand(MANY // 2), ONE_BAG[1])


def for_fp32_sample_weights(module, _):
    ids, scales = torch.zeros(MANY, dtype=torch.int32), torch.ones(1).half().expand(MANY)
    return lambda: module(ids, ONE_BAG[1], scales)


def for_a_gradient(*_):
    return large_tables()(*ONE_BAG).sum().backward


def for_optimizer_state(*_):
    module = large_tables()
    return lambda: optim.Adagrad(module)


def for_a_conversion(*_):
    return large_tables(torch.float16).float


def for_a_numpy_result(*_):
    tables = Tables([(1, WIDTH)], num_threads=1)
    offsets = torch.zeros(MANY // WIDTH + 1, dtype=torch.long).numpy()
    return lambda: tables.lookup([], offsets)


def for_a_copy_of_a_table(*_):
    tables = Tables([(MANY // WIDTH, WIDTH)], "fp16", num_threads=1)
    return lambda: tables.read_table(0)


def for_a_file(_, folder):
    try:
        Tables([(MANY // WIDTH, WIDTH)], dtype="fp16").save(folder / "tables")
    except RuntimeError as error:
        if "without jansson" not in str(error):
            raise
        pytest.skip(str(error))
    return lambda: DenseTBE.load(folder / "tables", weights_precision=torch.float32, use_cpu=True)


@pytest.mark.parametrize(
    "prepare",
    [
        for_an_output,
        for_a_copy_of_the_ids,
        for_fp32_sample_weights,
        for_a_gradient,
        for_optimizer_state,
        for_a_conversion,
        for_a_numpy_result,
        for_a_copy_of_a_table,
        for_a_file,
        lambda *_: lambda: DenseTBE([(MANY // WIDTH, WIDTH)], use_cpu=True),
        lambda *_: lambda: Tables([(MANY // WIDTH, WIDTH)], dtype="fp32"),
    ],
)
def test_idle_blocks_are_freed_when_memory_runs_out(module, prepare, tmp_path):
    allocate = prepare(module, tmp_path)
    large_output(module)  # starts the threads, whose stacks take address space too
    gc.collect()
    # Too large to be lent for any of these.
    module(ONE_BAG[0], torch.zeros(3 * MANY // WIDTH, dtype=torch.long))
    with spare_address_space(2**24):
        allocate()


def test_an_output_that_fits_only_without_headroom_is_made(module):
    large_output(module)
    release_memory()
    allocate = for_an_output(module, None)
    with spare_address_space(4 * MANY + 2**23):
        assert allocate().numel() == MANY


def test_memory_that_is_truly_short_is_an_error(module):
    allocate = for_an_output(module, None)
    with spare_address_space(2**24), pytest.raises(MemoryError, match="out of memory"):
        allocate()
