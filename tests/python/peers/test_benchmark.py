"""`make bench-peers` gives FBGEMM its vector kernels, notices a wrong result, and reports truly."""

import json
import os
import subprocess
import sys
import threading
from functools import partial
from pathlib import Path

import pytest

SOURCE = Path(__file__).resolve().parents[3]
BENCH = SOURCE / "bench/pytorch"
SMALL = "--tables 2 --rows 50 --dims 8 --lengths 3 --batch 16 --dtype fp16 --threads 2"
# PyTorch takes any value of this variable for a yes, even 0.
UNCURED = {name: value for name, value in os.environ.items() if name != "TORCH_USE_RTLD_GLOBAL"}


@pytest.fixture(autouse=True)
def find_the_benchmark(monkeypatch):
    monkeypatch.syspath_prepend(BENCH)


def run(script, *arguments, status=0, **variables):
    command = [sys.executable, "-B", BENCH / script, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, env=UNCURED | variables)
    assert done.returncode == status, done.stderr
    return done


def test_the_check_of_fbgemm_fails_without_the_cure_and_passes_with_it():
    refusal = run("fbgemm_kernels.py", status=1).stderr
    assert "its dense FP16 forward, fused FP16 forward, FP32 row-wise Adagrad," in refusal
    assert "int8 forward, int4 forward," in refusal
    run("fbgemm_kernels.py", TORCH_USE_RTLD_GLOBAL="1")


def test_nothing_is_timed_if_fbgemm_is_scalar_in_spite_of_the_cure(build):
    done = run("peers.py", build / "bench/speed", *SMALL.split(), status=1, FBGEMM_NO_ASMJIT="1")
    assert "FBGEMM generated no kernel" in done.stderr
    assert "Measuring" not in done.stderr


def test_a_run_gives_the_speedups_over_the_fastest_peer_and_their_chart(build, tmp_path):
    from standings import SPEEDUPS, race_name, read_speedups

    saved = tmp_path / "results.json"
    flags = [*SMALL.split(), "--dtype=int4,int8,fp16", "--rounds=5", "--save", saved]
    page = run("peers.py", build / "bench/speed", *flags).stdout
    *timed, weighed = json.loads(saved.read_text())["rows"]
    assert (weighed["measure"], weighed["dtype"]) == ("memory", "fp16")

    pooling = {"FBGEMM", "Per table", "Stacked"}
    peers = {
        ("int4", "forward"): pooling | {"FBGEMM, sharded"},
        ("int8", "forward"): pooling | {"FBGEMM, sharded"},
        ("fp16", "forward"): pooling,
        ("fp16", "adagrad"): {"FBGEMM FP16", "FBGEMM FP32"},
        ("fp16", "sgd"): {f"{kind} {dtype}" for kind in pooling for dtype in ("FP16", "FP32")},
        ("fp16", "backward"): pooling,
        ("fp16", "pack-forward"): {"nn.EmbeddingBag"},
        ("fp16", "pack-sgd"): {"nn.EmbeddingBag"},
    }
    assert [(row["dtype"], row["measure"]) for row in timed] == [*peers] * len(SPEEDUPS)
    for row in timed:
        medians = {title: times["2"][1] for title, times in row["results"].items()}
        fastest = min(medians[title] for title in peers[row["dtype"], row["measure"]])
        shown = read_speedups(page, row["dtype"], row["measure"], 2, SPEEDUPS[row["allocator"]])
        assert shown["custom"] == round(fastest / medians["densetbe"], 2)

    (tmp_path / "page.md").write_text(page)
    run("chart.py", tmp_path / "page.md", tmp_path / "chart.svg")
    chart = (tmp_path / "chart.svg").read_text()
    for dtype, measure in (race for race in peers if race[1] in ("forward", "adagrad", "sgd")):
        assert f">{race_name(dtype, measure)}<" in chart
        assert f">{read_speedups(page, dtype, measure, 2, 'Speed-up')['custom']:.2f}<" in chart


def forward_row(shape, ours, peer):
    """From each one's medians at one thread and at two."""
    results = {
        title: {threads: [median] * 3 for threads, median in enumerate(medians, 1)}
        for title, medians in (("densetbe", ours), ("FBGEMM", peer))
    }
    fields = {"shape": shape, "allocator": "tuned", "measure": "forward", "dtype": "fp16"}
    return fields | {"results": results}


def test_the_summary_gives_the_mean_and_the_worst_shape_at_a_peers_best_threads():
    from standings import summary

    rows = [forward_row("won", (2, 1), (9, 8)), forward_row("lost", (9, 4), (2, 7))]
    assert "| FP16 forward | 2 | **2.00** | 0.50 on `lost` |" in summary({}, rows)


def test_the_processor_is_named_with_its_family_and_model(monkeypatch):
    import peers

    cpuinfo = "cpu family\t: 25\nmodel\t\t: 1\nmodel name\t: AMD EPYC\n"
    monkeypatch.setattr(Path, "read_text", lambda _: cpuinfo)
    assert peers.describe_processor() == "AMD EPYC (family 25, model 1)"


def test_a_failed_shape_costs_no_other_and_is_all_that_a_resumed_run_measures(
    build, tmp_path, monkeypatch, capsys
):
    import peers

    measured = []

    def measure_shape(shape, _):
        measured.append(shape[0].shape)
        if measured == ["dcn"]:
            raise MemoryError
        yield forward_row(shape[0].shape, (1, 1), (2, 2))

    def main(*flags):
        command = ["peers.py", build / "bench/speed", "--shape", "dcn,hot", *flags]
        monkeypatch.setattr(sys, "argv", [*map(str, command), f"--save={tmp_path}/results.json"])
        peers.main()

    monkeypatch.setattr(peers, "measure_shape", measure_shape)
    monkeypatch.setattr(peers, "in_new_process", lambda *_: None)
    with pytest.raises(SystemExit, match="Failed: dcn"):
        main()
    assert "These results lack dcn." in capsys.readouterr().out
    with pytest.raises(SystemExit, match="other flags"):
        main("--resume", "--rounds", "3")
    main("--resume")
    assert measured == ["dcn", "hot", "dcn"]
    page = capsys.readouterr().out
    assert "lack" not in page
    assert page.index("| `dcn` | 2 |") < page.index("| `hot` | 2 |")


def small_race(measure, dtype="fp16"):
    from batches import Table
    from race import Race, draw_turns

    shape = [Table("small", 50, 8, 3, 16, 0.0, False, False, False)] * 2
    race = Race(shape, dtype, measure, draw_turns(shape))
    race.check()
    return race


def test_a_wrong_output_stops_the_race():
    race = small_race("forward")
    race.field["FBGEMM"].tables[0][:20] = 0
    with pytest.raises(RuntimeError, match="FBGEMM's output differs"):
        race.check()


@pytest.mark.parametrize("dtype", ["int8", "int4"])
@pytest.mark.parametrize(("title", "column"), [("FBGEMM", -1), ("Per table", 0)])
def test_codes_that_are_off_by_one_stop_a_quantised_race(dtype, title, column):
    race = small_race("forward", dtype)
    for table in race.field[title].tables:
        table[:, column] ^= 1
    with pytest.raises(RuntimeError, match=f"{title}'s output differs"):
        race.check()


@pytest.mark.parametrize("dtype", ["int8", "int4"])
def test_sharded_fbgemm_agrees_and_shares_unequal_tables_among_its_threads(dtype):
    from batches import Table
    from race import Race, draw_turns

    sizes = [(1, 2, 1), (40, 36, 20), (7, 6, 3), (90, 64, 5)]
    shape = [Table("small", *size, 16, 1.0, True, True, False) for size in sizes]
    race = Race(shape, dtype, "forward", draw_turns(shape))
    race.check(2)
    threads = {}

    def watched(group, module, *bags):
        threads[group] = threading.get_ident()
        return module(*bags)

    for group, shard in race.field["FBGEMM, sharded"].shards:
        shard.module = partial(watched, tuple(group), shard.module)
    race.check(2)
    assert threads[1,] != threads[0, 2, 3]


def test_fbgemms_wheel_starts_no_thread_of_its_own():
    """Once it does, the benchmark should set these variables, and shard nothing."""
    script = """if True:
        import os, torch
        from batches import Table, fresh_batches
        from quantised import Inference, inference_module
        torch.set_num_threads(1)
        shape = [Table("many", 50, 8, 3, 16, 0.0, False, False, False)] * 64
        fbgemm = Inference(inference_module(shape, "int8"))
        batch = fbgemm.prepare(next(fresh_batches(shape)))
        before = os.listdir("/proc/self/task")
        fbgemm.forward(batch)
        assert os.listdir("/proc/self/task") == before
    """
    variables = {"FBGEMM_TBE_MAX_NUM_THREADS": "2", "FBGEMM_TBE_MIN_TABLES_PER_THREAD": "1"}
    command = [sys.executable, "-B", "-c", script]
    subprocess.run(command, cwd=BENCH, env=os.environ | variables, check=True)


def test_what_quantised_tables_cannot_be_raced_in_is_named(build, monkeypatch, capsys):
    import peers

    def read(*flags):
        monkeypatch.setattr(sys, "argv", ["peers.py", str(build / "bench/speed"), *flags])
        return peers.read_arguments()

    with pytest.raises(SystemExit):
        read("--dtype=int8", "--measure=sgd,memory")
    assert "must include forward" in capsys.readouterr().err

    monkeypatch.setattr(peers.fbgemm_kernels, "require_vector_kernels", lambda: None)
    chosen, shapes = read(*SMALL.split(), "--dims=7", "--dtype=int4,int8", "--rounds=1")
    rows = peers.time_shape(shapes["custom"], ["forward"], chosen)
    assert [row["dtype"] for row in rows] == ["int8"]
    assert "odd widths in int4" in capsys.readouterr().err


def test_a_wrong_gradient_stops_the_race():
    race = small_race("backward")
    race.field["Stacked"].parameters[0].register_hook(lambda gradient: gradient / 2)
    with pytest.raises(RuntimeError, match="Stacked's gradient differs"):
        race.check()


@pytest.mark.parametrize("measure", ["adagrad", "sgd"])
def test_a_wrong_update_stops_the_race(measure):
    race = small_race(measure)
    race.field["FBGEMM FP32"].module.set_learning_rate(0.012)
    with pytest.raises(RuntimeError, match="FBGEMM FP32's update differs"):
        race.check()


def test_pack_races_nn_embedding_too_where_a_bag_has_one_id():
    from batches import Table
    from race import Race, draw_turns

    shape = [Table("small", 50, 8, length, 16, 0.0, False, False, False) for length in (1, 3)]
    race = Race(shape, "fp16", "pack-sgd", draw_turns(shape))
    race.check()
    race.field["With nn.Embedding"].optimizer.param_groups[0]["lr"] = 0.012
    with pytest.raises(RuntimeError, match=r"With nn.Embedding's update differs"):
        race.check()


def test_the_chart_is_drawn_from_the_current_tables(tmp_path):
    run("chart.py", SOURCE / "docs/performance.md", tmp_path / "peers.svg")
    assert (tmp_path / "peers.svg").read_text() == (SOURCE / "docs/peers.svg").read_text()


def test_the_sharded_benchmark_gives_each_ratio_from_its_own_times(build):
    shape = "--tables 2 --rows 500 --dims 8 --lengths 3 --batch 16"
    flags = "--plans row_wise --allocators default --rounds 3 --measure time"
    page = run("sharded_step.py", build / "bench/speed", *shape.split(), *flags.split()).stdout
    (row,) = (line for line in page.splitlines() if line.startswith("| row_wise"))
    ours, in_fp16, in_fp32, halved, halved_peer, *ratios = map(float, row.split("|")[3:-1])
    wanted = in_fp16 / ours, in_fp32 / ours, min(in_fp16, in_fp32, halved_peer) / halved
    assert ratios == pytest.approx(wanted, rel=0.15)  # as the times are printed to 0.1 ms
