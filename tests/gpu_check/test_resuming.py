"""The budget, signals, and what a second call takes over from the first."""

import os
import shutil
import signal
import time
from pathlib import Path

import pytest

CASES = "--only=cases"


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except FileNotFoundError:
        return False


def test_the_budget_is_hard_and_the_next_call_goes_on_from_the_same_case(host):
    host.check("--only=timing")  # so that a slow machine too gets as far as the case
    began = time.monotonic()
    first = host.check("--only=timing,cases,graphs", "--seconds=7", HANGS="sums b")
    assert time.monotonic() - began < 7
    assert not is_running(host.stuck_process())
    assert (first.status, first.last_line.split()[0]) == (3, "UNFINISHED:")
    results = [first.result(step) for step in ("timing", "cases", "graphs")]
    assert results == ["passed", "unfinished", "unfinished"]

    second = host.check("--only=timing,cases,graphs")
    assert (second.status, second.last_line.split()[0]) == (0, "FINISHED:")
    cases = [line for line in second.done if " sums " in line]
    assert cases == ["plain_runner sums b", "plain_runner sums c"]
    assert not [line for line in second.done if line.startswith("speed")]
    # Its own folder, which was empty, has both calls' findings.
    assert "| large |" in second.report
    assert all(text in host.logs() for text in ("stuck in", "ok     sums a", "ok     sums c"))
    assert sorted(os.listdir(host.out)) == ["build.log", "report.md", "tests.log", "timings.log"]


@pytest.mark.parametrize(
    ("send", "number"), [(os.kill, signal.SIGTERM), (os.killpg, signal.SIGINT)]
)
def test_a_signal_leaves_no_process_and_no_false_failure(host, send, number):
    process = host.start("--only=benchmark", HANGS="shape dcn")
    stuck = host.stuck_process()
    send(process.pid, number)
    call = host.finish(process)
    assert not is_running(stuck)
    assert (call.status, call.result("benchmark")) == (3, "unfinished")
    assert "| uniform |" in call.report  # the shapes before that one
    assert "shape dcn" in host.check("--only=benchmark").done[0]


def test_a_kill_loses_nothing(host):
    process = host.start("--only=timing,cases", HANGS="sums b")
    stuck = host.stuck_process()
    os.killpg(process.pid, signal.SIGKILL)
    os.kill(stuck, signal.SIGKILL)
    killed = host.finish(process)
    assert (killed.result("timing"), killed.result("cases")) == ("passed", "unfinished")
    assert "\nUNFINISHED:" in killed.report
    assert "ok     sums a" in host.logs()
    assert "plain_runner sums a" not in host.check("--only=timing,cases").done


def test_a_failure_stays_until_it_is_retried(host):
    assert host.check(CASES, FAILS="sums b").status == 1
    again = host.check(CASES)
    assert (again.status, again.done) == (1, [])
    assert "`sums b` failed" in again.report
    retried = host.check(CASES, "--retry")
    assert (retried.status, retried.done) == (0, ["plain_runner sums b"])


def test_a_failed_build_is_tried_again(host):
    failed = host.check(CASES, FAILS="build speed")
    assert (failed.status, failed.result("build"), failed.result("cases")) == (
        1,
        "FAILED",
        "skipped",
    )
    assert host.check(CASES).status == 0


@pytest.mark.parametrize("change", ["a test", "the script", "the card", "the build", "--fresh"])
def test_it_starts_afresh_after(host, change):
    first = host.check("--only=graphs")
    edits = {"a test": "tests/programs/common.sh", "the script": "scripts/gpu_check/choices.py"}
    if change in edits:
        with (host.root / "tree" / edits[change]).open("a") as file:
            file.write("\n")
    if change == "the build":
        shutil.rmtree(host.root / "tree/build/gpu-check/main")
    flags = [change] if change == "--fresh" else []
    second = host.check("--only=graphs", *flags, CARD="Other" if change == "the card" else "")
    assert second.done == first.done != []
    assert host.logs().count("ok     gpu_streams e") == 1
    assert "Resumed" not in second.report


def test_other_ratings_repeat_their_own_step_alone(host):
    host.check("--only=graphs,recommender")
    ratings = host.root / "ratings.csv"
    rows = (f"{user},{k},{1 + (user + k) % 5},{k}\n" for user in range(5) for k in range(10))
    ratings.write_text("".join(rows))
    call = host.check("--only=graphs,recommender", "--ratings", ratings)
    trained = [f"recommend --device={device} {ratings}" for device in ("cpu", "cuda")]
    assert call.done == ["build recommend", *trained]


def test_two_checks_do_not_share_a_build(host):
    process = host.start(CASES, HANGS="sums b")
    host.stuck_process()
    second = host.check(CASES)
    process.terminate()
    process.communicate()
    assert second.status == 2
    assert "another check is using" in second.last_line
