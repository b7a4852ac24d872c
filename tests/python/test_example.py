"""examples/dlrm learns, plain and packed, and reads ratings as people save them."""

import ast
import json
import random
import re
import subprocess
import sys

import pytest
import torch
from dlrm import EXAMPLE, import_from_example, near, train, train_on_ranks

PLAIN = "userId,movieId,rating,timestamp\n1,20,3.5,100\n2,30,5.0,90\n"
HEADER, ROWS = PLAIN.split("\n", 1)


@pytest.fixture
def read_ratings():
    return import_from_example("ratings").read_ratings


@pytest.fixture
def read_in_c(build):
    def read(path):
        """None if it refuses the file."""
        done = subprocess.run([build / "tests/print_ratings", path], capture_output=True)
        rows = done.stdout.splitlines()
        return None if done.returncode else [tuple(json.loads(row)) for row in rows]

    return read


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A folder with the plain model's checkpoint after one epoch of its two."""
    folder = tmp_path_factory.mktemp("checkpoints")
    train("--epochs", 1, "--save", folder / "halfway.pt")
    return folder


@pytest.fixture(scope="module")
def plain(saved):
    return train("--save", saved / "plain.pt")


def test_it_learns_and_serves_from_half_the_memory(plain):
    (full_size, full_auc), (half_size, half_auc) = plain
    assert full_auc > 0.85
    assert (half_size, half_auc) == (full_size // 2, pytest.approx(full_auc, abs=0.001))


def test_the_move_is_three_lines_and_an_import():
    """Only the branches that ask whether the model is packed may use densetbe."""
    files = [file for file in EXAMPLE.glob("*.py") if file.name != "sharded.py"]  # TorchRec's model
    nodes = [n for file in files for n in ast.walk(ast.parse(file.read_text()))]
    imports = [n for n in nodes if isinstance(n, ast.Import | ast.ImportFrom)]
    (ours,) = [n for n in imports if "densetbe" in ast.unparse(n)]
    branches = [n for n in nodes if isinstance(n, ast.If) and "pack" in ast.unparse(n.test)]
    moved = [line for n in branches for line in range(n.body[0].lineno, n.body[-1].end_lineno + 1)]
    assert len(moved) == 3
    names = {alias.asname or alias.name for alias in ours.names}
    uses = [n.lineno for n in nodes if isinstance(n, ast.Name) and n.id in names]
    assert uses
    assert set(uses) <= set(moved)


def test_a_packed_run_resumes_from_the_plain_checkpoint(plain, saved, calls):
    packed = train("--pack", "--resume", saved / "halfway.pt", "--save", saved / "packed.pt")
    assert "step" in calls
    assert packed == near(plain, 0.0001)
    # The AUC alone might not show that an optimizer had lost its state.
    found, wanted = (torch.load(saved / name)["model"] for name in ("packed.pt", "plain.pt"))
    torch.testing.assert_close(found, wanted, rtol=0, atol=1e-4)
    assert train("--pack", "--resume", saved / "packed.pt") == packed
    with pytest.raises(SystemExit, match="saved with --pack needs --pack"):
        train("--resume", saved / "packed.pt")


def test_fp16_tables_train_as_well_as_fp32_ones(plain):
    assert train("--fp16") == [(plain[1][0], pytest.approx(plain[0][1], abs=0.003))]


def test_a_sparse_run_resumes_from_the_plain_checkpoint(saved, calls):
    (_, auc), _ = train("--sparse", "--resume", saved / "halfway.pt")
    assert "fused_step" in calls
    assert auc > 0.85


@pytest.mark.parametrize("flags", [[], ["--fsdp"]], ids=["ddp", "fsdp"])
def test_two_packed_ranks_match_one_plain(plain, flags):
    assert train_on_ranks(2, "--pack", *flags) == near(plain, 0.001)


def test_three_sparse_ranks_train_the_weights_of_one_process(tmp_path):
    """Three do not divide a batch evenly."""
    flags = "--sparse", "--epochs", 1, "--save"
    alone = train(*flags, tmp_path / "alone.pt")
    assert train_on_ranks(3, *flags, tmp_path / "ranks.pt") == near(alone, 0.0001)
    found, wanted = (torch.load(tmp_path / name)["model"] for name in ("ranks.pt", "alone.pt"))
    torch.testing.assert_close(found, wanted, rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("flags", "is_launched", "message"),
    [
        ("--sharded", False, "--sharded needs torchrun"),
        ("--sharded", True, "--sharded needs TorchRec"),
        ("--sharded --fsdp", True, "--fsdp works without --sparse and --sharded"),
        ("--sparse --fsdp", True, "--fsdp works without --sparse and --sharded"),
    ],
)
def test_flags_that_cannot_work_are_named(monkeypatch, capsys, flags, is_launched, message):
    monkeypatch.setattr(torch.distributed, "is_torchelastic_launched", lambda: is_launched)
    monkeypatch.setitem(sys.modules, "torchrec", None)
    with pytest.raises(SystemExit):
        train(*flags.split())
    assert message in capsys.readouterr().err


def test_a_wrong_checkpoint_is_named(saved, tmp_path):
    halfway, other = saved / "halfway.pt", tmp_path / "other"
    with pytest.raises(SystemExit, match="has had 1 epochs"):
        train("--resume", halfway, "--epochs", 0)
    other.write_text("".join(f"1,{k},{k % 2 * 5},{k}\n" for k in range(10)))
    with pytest.raises(SystemExit, match="the ratings that it was trained on"):
        train(other, "--pack", "--resume", halfway)
    cut_short = halfway.read_bytes()[:-100]
    for data in (b"", cut_short, PLAIN.encode()):
        (tmp_path / "bad.pt").write_bytes(data)
        with pytest.raises(SystemExit, match=r"bad\.pt: this is not a checkpoint"):
            train(other, "--resume", tmp_path / "bad.pt")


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
