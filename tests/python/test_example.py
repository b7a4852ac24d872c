"""examples/dlrm learns, alone and under torchrun, and reads ratings as people save them."""

import importlib
import json
import os
import random
import re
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
HEADER, ROWS = PLAIN.split("\n", 1)


@pytest.fixture
def read_ratings(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    return importlib.import_module("ratings").read_ratings


@pytest.fixture
def read_in_c(build):
    def read(path):
        """None if it refuses the file."""
        done = subprocess.run([build / "tests/print_ratings", path], capture_output=True)
        rows = done.stdout.splitlines()
        return None if done.returncode else [tuple(json.loads(row)) for row in rows]

    return read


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
def test_ratings_as_people_save_them(read_ratings, tmp_path, data):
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
        ("3.5", "3.5E+01", r"line 2: rating is '3.5E\+01'"),
        ("3.5", "-1", "line 2: rating is '-1'"),
        ("100", str(2**63), "line 2: timestamp is '9223372036854775808'"),
        ("\n2,", "\n#N/A,", "line 3: userId is '#N/A'"),
        ("20", '"2"0', "line 2: a quote is never closed, or text follows"),
        ("90", '"90', "line 3: a quote is never closed"),
        (ROWS, "", "holds a header and no ratings"),
        ("20", '"2""0"', "line 2: movieId is '2\"0'"),
        (HEADER, "a,b,c,d", "expected a header"),
        (HEADER, "1,2,3,4,5", "line 1: 5 fields, where 4 are expected"),
    ],
)
def test_bad_ratings_are_named(read_ratings, tmp_path, old, new, message):
    (path := tmp_path / "ratings.csv").write_text(PLAIN.replace(old, new))
    with pytest.raises(ValueError, match=message):
        read_ratings(path)


@pytest.mark.parametrize(
    "text",
    [
        ROWS,
        ROWS.replace(",", "|"),
        ROWS.replace("\n2,", f"\n\ufeff{HEADER}\n2,"),
        PLAIN.replace("3.5", "3.5E+00").replace("5.0", "50e-1"),
        PLAIN.replace("3.5", '",35e1"').replace("5.0", "+05."),
        PLAIN.replace("100", "0" * 30 + "100"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace("20", ' "20" ').replace("30", "\xa030\xa0"),
        PLAIN.replace("\n", '\n# a note, "unclosed\n#\n'),
        "title\n;;;\n" * 10 + PLAIN,
        'a;b,"c\n' + PLAIN,
        '"two\nlines; or ""so""",' + PLAIN.replace("\n1", "\n,1").replace("\n2", '\n"\n# x",2'),
    ],
)
def test_both_examples_read_the_same_ratings(read_ratings, read_in_c, tmp_path, text):
    (path := tmp_path / "ratings.csv").write_bytes(text.encode())
    assert read_ratings(path) == read_in_c(path) == [(1, 20, 3.5, 100), (2, 30, 5, 90)]


def test_any_edit_that_the_c_example_takes_is_read_alike(read_ratings, read_in_c, tmp_path):
    pieces = [*'01. \t\n\r",;|#+-e_\xa0\ufeff', '""', "# ", "E+0", "9" * 16, HEADER + "\n"]
    rng, taken = random.Random(0), 0
    for _ in range(1000):
        text = rng.choice([PLAIN, ROWS, "a title\n" + PLAIN.replace(",", ";")])
        for _ in range(rng.randint(1, 3)):
            at = rng.choice([match.start() for match in re.finditer(r"\b", text)])
            text = text[:at] + rng.choice(pieces) + text[at:]
        (path := tmp_path / "ratings.csv").write_bytes(text.encode(rng.choice(["utf-8", "utf-16"])))
        if (expected := read_in_c(path)) is not None:
            assert read_ratings(path) == expected, text
            taken += 1
    assert taken > 100
