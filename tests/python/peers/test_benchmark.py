"""`make bench-peers` runs, notices a wrong result, and is what the docs' chart shows."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

SOURCE = Path(__file__).resolve().parents[3]
BENCH = SOURCE / "bench/pytorch"


@pytest.fixture(autouse=True)
def find_the_benchmark(monkeypatch):
    monkeypatch.syspath_prepend(BENCH)


def run(script, *arguments):
    command = [sys.executable, "-B", BENCH / script, *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def test_the_tables_give_the_speedup_over_the_fastest_peer(build, tmp_path):
    from standings import read_speedups

    flags = "--tables 2 --rows 50 --dims 8 --lengths 3 --batch 16 --dtype fp16 --threads 2"
    saved = tmp_path / "results.json"
    page = run("peers.py", build / "bench/speed", *flags.split(), "--save", saved)
    rows = json.loads(saved.read_text())["rows"]
    assert {row["measure"] for row in rows} == {"forward", "backward", "memory"}
    for row in rows[:2]:
        ours, *peers = (row["results"][name][1] for name in sorted(row["results"]))
        shown = read_speedups(page, "fp16", row["measure"], 2, "Speed-up")["custom"]
        assert len(peers) == 3
        assert shown == round(min(peers) / ours, 2)


def test_a_contender_that_differs_stops_the_race():
    from batches import Table
    from race import Race

    race = Race([Table("small", 50, 8, 3, 16, 0.0, False, False, False)] * 2, torch.float16)
    race.check()
    race.field["fbgemm"].weights[0].detach()[: 10 * 8] = 0
    with pytest.raises(RuntimeError, match="fbgemm's output differs"):
        race.check()


def test_the_chart_is_drawn_from_the_current_tables(tmp_path):
    run("chart.py", SOURCE / "docs/performance.md", tmp_path / "peers.svg")
    assert (tmp_path / "peers.svg").read_text() == (SOURCE / "docs/peers.svg").read_text()
