"""examples/dlrm --sharded trains what one process trains with --sparse."""

import shutil

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from dlrm import import_from_example, near, train, train_on_ranks

import densetbe.torch

KEYS = {name: f"model.tables.bags.embedding_bags.{name}.weight" for name in ("user", "movie")}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A folder with the checkpoint of three ranks, after one epoch. They split a batch unevenly."""
    folder = tmp_path_factory.mktemp("checkpoints")
    train_on_ranks(3, "--sharded", "--epochs", 1, "--save", folder / "halfway")
    return folder


@pytest.fixture
def train_on_one_rank(monkeypatch, tmp_path_factory):
    """In this process, which saves starting one."""
    import_from_example("sharded")
    start = dist.init_process_group

    def start_alone(backend):
        store = (tmp_path_factory.mktemp("ranks") / "store").as_uri()
        start(backend, store, world_size=1, rank=0)

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setattr(dist, "is_torchelastic_launched", lambda: True)
    monkeypatch.setattr(dist, "init_process_group", start_alone)

    def run(*arguments):
        try:
            return train("--sharded", *arguments)
        finally:
            if dist.is_initialized():
                dist.destroy_process_group()

    return run


@pytest.fixture(scope="module")
def alone(saved):
    return train("--sparse", "--save", saved / "alone.pt")


@pytest.fixture(scope="module")
def alone_in_fp16():
    return train("--sparse", "--fp16")


def tables_in(checkpoint):
    metadata = dcp.FileSystemReader(checkpoint).read_metadata().state_dict_metadata
    state = {key: torch.empty(metadata[key].size) for key in KEYS.values()}
    dcp.load(state, checkpoint_id=checkpoint, no_dist=True)
    return {name: state[key] for name, key in KEYS.items()}


def test_the_tables_are_sharded_and_have_the_fused_update(saved):
    metadata = dcp.FileSystemReader(saved / "halfway").read_metadata().state_dict_metadata
    assert [len(metadata[key].chunks) for key in KEYS.values()] == [1, 3]
    for name in KEYS:  # a replicated table's state would have the plain Adam's key
        assert any(key.endswith(f"{name}.weight.{name}.exp_avg_sq") for key in metadata)


def test_three_ranks_and_then_two_train_the_weights_of_one_process(saved, alone):
    flags = "--sharded", "--resume", saved / "halfway", "--save", saved / "done"
    assert train_on_ranks(2, *flags) == near(alone, 0.0001)
    state = torch.load(saved / "alone.pt")["model"]
    wanted = {name: state[f"tables.{name}.weight"] for name in KEYS}
    torch.testing.assert_close(tables_in(saved / "done"), wanted, rtol=0, atol=1e-4)


def test_fp16_tables_reach_the_auc_of_one_process(alone_in_fp16, train_on_one_rank, tmp_path):
    assert train_on_one_rank("--fp16", "--save", tmp_path / "done") == near(alone_in_fp16, 0.002)
    metadata = dcp.FileSystemReader(tmp_path / "done").read_metadata().state_dict_metadata
    assert {metadata[key].properties.dtype for key in KEYS.values()} == {torch.float16}


def test_the_checkpoint_converts_to_a_file_for_serving(saved, path):
    features = {"feature_table_map": [0, 1, 1], "pooling_mode": "mean"}
    densetbe.torch.convert_checkpoint(
        saved / "halfway", path, tables=list(KEYS.values()), table_names=list(KEYS), **features
    )
    served = densetbe.torch.DenseTBE.load(path).table_dict()
    torch.testing.assert_close(served, tables_in(saved / "halfway"), rtol=0, atol=0)


def test_a_wrong_checkpoint_is_named(saved, alone, train_on_one_rank, tmp_path, capsys):
    halfway, other = saved / "halfway", tmp_path / "other.csv"
    with pytest.raises(SystemExit, match="has had 1 epochs"):
        train_on_one_rank("--resume", halfway, "--epochs", 0)
    with pytest.raises(SystemExit, match=r"alone\.pt: this is not a checkpoint that --sharded"):
        train_on_one_rank("--resume", saved / "alone.pt")
    other.write_text("".join(f"1,{k},{k % 2 * 5},{k}\n" for k in range(10)))
    with pytest.raises(SystemExit, match="the ratings that it was trained on"):
        train_on_one_rank(other, "--resume", halfway)
    shutil.copytree(halfway, tmp_path / "partial", ignore=shutil.ignore_patterns("__2_*"))
    with pytest.raises(SystemExit, match=r"a whole checkpoint.*__2_"):
        train_on_one_rank("--resume", tmp_path / "partial")
    with pytest.raises(SystemExit):
        train_on_one_rank("--save", halfway)
    assert "name a new folder" in capsys.readouterr().err
