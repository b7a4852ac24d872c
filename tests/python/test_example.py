"""examples/dlrm learns, alone and under torchrun, and reads ratings as people save them."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples/dlrm"
TORCHRUN = [
    "-m",
    "torch.distributed.run",
    "--standalone",
    "--local-addr",
    "127.0.0.1",
    "--nproc-per-node",
    "2",
]
PLAIN = "userId,movieId,rating,timestamp\n1,20,3.5,100\n2,30,5.0,90\n"

read_ratings = runpy.run_path(str(EXAMPLE / "ratings.py"))["read_ratings"]


def train(*arguments, launcher=()):
    command = [sys.executable, *launcher, EXAMPLE / "train.py", *arguments]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    output = subprocess.check_output(command, text=True, env=environment)
    return [(int(size), float(auc)) for size, auc in re.findall(r"(\d+) bytes, AUC (.*)", output)]


@pytest.fixture(scope="module")
def alone():
    return train()


def test_it_learns_and_serves_from_half_the_memory(alone):
    (full_size, full_auc), (half_size, half_auc) = alone
    assert full_auc > 0.85
    assert (half_size, half_auc) == (full_size // 2, pytest.approx(full_auc, abs=0.001))


def test_fp16_tables_train_as_well_as_fp32_ones(alone):
    assert train("--fp16") == [(alone[1][0], pytest.approx(alone[0][1], abs=0.003))]


@pytest.mark.parametrize("flags", [[], ["--fsdp"]], ids=["ddp", "fsdp"])
def test_two_ranks_match_one(alone, flags):
    assert train(*flags, launcher=TORCHRUN) == [pytest.approx(row, abs=0.001) for row in alone]


@pytest.mark.parametrize(
    "data",
    [
        PLAIN.encode("utf-8-sig"),
        PLAIN.replace("\n", "\r\n").replace(",", "\t").encode("utf-16"),
        PLAIN.replace(",", " ; ").replace(".", ",").encode(),
        b"My ratings\n\n" + PLAIN.replace("\n", ",\n,,\n").encode(),
        b'Timestamp,note,movie_id,User ID,rating\n100,"a,b",20.0,1,"3,5"\n90,,30,2,5',
        PLAIN.replace("\n2,", "\nuserId,movieId,rating,timestamp\n2,").encode(),
    ],
)
def test_ratings_as_people_save_them(tmp_path, data):
    (path := tmp_path / "ratings.csv").write_bytes(data)
    assert read_ratings(path) == [(1, 20, 3.5, 100), (2, 30, 5, 90)]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("3.5", "nan", "line 2: rating is 'nan'"),
        ("5.0", "5.5", "line 3: rating is '5.5'"),
        ("3.5", "3,5", "line 2: 5 fields, where the header has 4"),
        ("20", "2.000", "line 2: movieId is '2.000'"),
        (",90", "", "line 3: 3 fields"),
        ("rating", "score", "expected a header"),
    ],
)
def test_bad_ratings_are_named(tmp_path, old, new, message):
    (path := tmp_path / "ratings.csv").write_text(PLAIN.replace(old, new))
    with pytest.raises(ValueError, match=message):
        read_ratings(path)
