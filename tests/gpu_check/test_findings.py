"""What the report says of steps that pass, fail or cannot run."""

import re

import choices
import pytest
from conftest import SOURCE


def test_the_first_results_need_only_two_targets(host):
    call = host.check("--only=cases,timing,quick")
    kinds = [line.split()[0] for line in call.done]
    assert call.done[:2] == ["build plain_runner", "build speed"]
    first = ["plain_runner"] * len(choices.QUICK_CASES) + ["speed"] * len(choices.FIRST_SHAPES)
    assert kinds[2 : 2 + len(first)] == first
    assert "-DCMAKE_CUDA_ARCHITECTURES=90-real" in host.logs()


def test_a_missed_target_is_shown_and_is_no_failure(host):
    call = host.check("--only=timing", "--report", host.root / "copy.md", "--commit=abc123")
    assert call.status == 0
    assert "| 89.00 | >= 90 | NO |" in call.report
    assert call.last_line.endswith("Missed a target: timing.")
    assert "Commit: abc123" in call.report == (host.root / "copy.md").read_text()


@pytest.mark.parametrize("fault", ["FAILS", "CRASHES"])
def test_a_bad_case_is_named_and_hides_no_other(host, fault):
    call = host.check("--only=cases,graphs", **{fault: "sums b"})
    assert (call.status, call.last_line.split()[0]) == (1, "FAILED:")
    assert (call.result("cases"), call.result("graphs")) == ("FAILED", "passed")
    assert re.findall("`(.*)` failed", call.report) == ["sums b"]
    assert "3 of 4 passed" in call.report
    assert fault == "CRASHES" or "the first sign of trouble" in host.logs()


def test_a_bad_shape_hides_no_other(host):
    call = host.check("--only=timing", FAILS="shape large")
    assert call.result("timing") == "FAILED"
    assert "| dcn |" in call.report


def test_no_gpu_fails_before_the_build(host):
    call = host.check(NO_GPU="1")
    assert (call.status, call.done) == (1, [])
    assert "There is no GPU to check: the driver does not start" in call.report


def test_a_gpu_that_the_library_cannot_use_ends_the_check(host):
    call = host.check(NO_DEVICE="1")
    assert (call.status, call.result("quick"), call.result("timing")) == (1, "FAILED", "skipped")


def test_missing_jansson_is_a_skip(host):
    call = host.check("--only=cases")
    assert (call.status, call.result("cases")) == (0, "partly skipped")
    assert "this build has no jansson" in call.report
    assert host.check("--only=cases", "--fresh", JANSSON="1").result("cases") == "passed"


def test_the_sanitizer_gets_exact_allocations_and_can_fail(host):
    call = host.check("--only=sanitizer", FAILS="racecheck")
    assert call.result("sanitizer") == "FAILED"
    runs = {tuple(line.split()[:2]) for line in call.done[2:]}
    assert runs == {(tool, "exact") for tool in ("memcheck", "racecheck", "synccheck")}


def test_a_sanitizer_that_refuses_or_is_missing_is_a_skip(host):
    call = host.check("--only=sanitizer", REFUSES="1")
    assert (call.status, call.result("sanitizer")) == (0, "skipped")
    assert "refuses this device" in call.report
    (host.root / "bin/compute-sanitizer").unlink()
    assert "neither on PATH nor beside nvcc" in host.check("--only=sanitizer").report


def test_a_python_without_pytorch_is_a_skip(host):
    call = host.check("--only=python,pytorch", PYTHONPATH=str(hide_torch(host.root)))
    assert (call.status, call.result("python"), call.result("pytorch")) == (0, "skipped", "skipped")
    assert "has no torch" in call.report


def hide_torch(folder):
    (folder / "sitecustomize.py").write_text("import sys\nsys.modules['torch'] = None\n")
    return folder


@pytest.mark.parametrize(
    ("auc", "result"), [("", "passed"), ("0.76002", "FAILED"), ("nan", "FAILED")]
)
def test_the_auc_must_be_the_cpus(host, auc, result):
    assert host.check("--only=recommender", GPU_AUC=auc).result("recommender") == result


def test_without_libcsv_the_ratings_are_skipped_for_generated_ones(host):
    (host.root / "csv.h").write_text("#error not installed\n")
    (ratings := host.root / "ratings.csv").touch()
    call = host.check("--only=recommender", "--ratings", ratings, CPATH=str(host.root))
    assert call.result("recommender") == "partly skipped"
    assert "ratings.csv: reading it needs libcsv (libcsv-dev" in call.report
    assert call.done[-2:] == ["recommend --device=cpu", "recommend --device=cuda"]


def test_cuembed_is_judged_where_it_ran_and_harms_no_other_step(host):
    assert host.check("--only=cuembed").result("cuembed") == "skipped"
    headers = host.root / "peer/cuembed/include"
    headers.mkdir(parents=True)
    (headers / "embedding_lookup.cuh").touch()
    flags = "--only=cuembed,footprint", "--cuembed", host.root / "peer"
    broken = host.check(*flags, FAILS="build cuembed")
    assert (broken.result("cuembed"), broken.result("footprint")) == ("FAILED", "passed")
    call = host.check(*flags)
    assert call.result("cuembed") == "partly skipped"
    assert re.search(r"forward: lead .* \| 1.50 \| >= 1 \| yes", call.report)
    assert re.search(r"backward: lead .* \| 0.50 \| >= 1 \| NO", call.report)
    assert "cuEmbed's accumulate on `large`: too wide" in call.report


def test_a_wrong_variant_is_not_timed_and_hides_no_other(host):
    call = host.check("--only=sweep", FAILS="variant0_plain_runner gpu_")
    assert call.result("sweep") == "FAILED"
    timed = re.findall(r"\| long bags \| (.*?) \|", call.report)
    assert timed == ["as committed", *choices.VARIANTS[1:]]


@pytest.mark.parametrize(
    ("flag", "value", "message"),
    [
        ("--ratings", "absent.csv", "is no file"),
        ("--ratings", SOURCE / ".gitignore", "expected the header"),
        ("--cuembed", SOURCE, "has no cuembed/include"),
        ("--only", "cases,nothing", "it takes some of build,quick"),
        ("--seconds", "nan", "at least 5"),
        ("--out", f"{__file__}/folder", "cannot write"),
    ],
)
def test_a_bad_argument_is_refused_before_the_build(host, flag, value, message):
    call = host.check(flag, value)
    assert (call.status, call.done) == (2, [])
    assert message in call.last_line


def test_the_choices_name_cases_and_constants_that_exist():
    for case in choices.QUICK_CASES + choices.SANITIZED_CASES + choices.SWEEP_CASES:
        suite, name = case.split()
        assert f" CASE({name})" in (SOURCE / f"tests/cases/{suite}.c").read_text()
    # A misspelt one would compile, and time the committed kernels under another name.
    tuning = (SOURCE / "src/cuda/tuning.cuh").read_text()
    for constant in re.findall(r"(\w+)=", " ".join(choices.VARIANTS)):
        assert f"#ifndef TBE_{constant}\n" in tuning
