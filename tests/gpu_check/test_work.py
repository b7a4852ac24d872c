"""Running lists of tests, with the real pytest and with commands that misbehave."""

import sys

import pytest
from correctness import run_pytest
from journal import Journal
from logs import Logs
from outcomes import Failed, Skipped
from processes import Budget, Command
from work import Work

SAMPLE = """
import os
import pytest

@pytest.fixture
def spoiled():
    yield
    raise ValueError("in the teardown")

@pytest.mark.parametrize("text", ["a b", "[c]::d", "-e\\tf"])
def test_passes(text): print("FAILED test_sample.py::test_passes[a b]")
def test_dies(): os._exit(3)
def test_fails(): assert 1 == 2
def test_spoiled(spoiled): pass
def test_skips(): pytest.skip("no such luck")
"""


@pytest.fixture
def work(tmp_path):
    journal = Journal(tmp_path / "journal.json", "")
    return Work("step", "tests", journal, Logs(tmp_path, tmp_path, False), Budget(120))


def texts(findings, kind):
    return [str(finding) for finding in findings if isinstance(finding, kind)]


def test_each_python_test_gets_its_own_result(work, tmp_path):
    (tmp_path / "test_sample.py").write_text(SAMPLE)
    (tmp_path / "test_absent.py").write_text("import pytest\npytest.importorskip('nothing_')")
    findings = list(run_pytest(work, [tmp_path, f"--rootdir={tmp_path}"], {}))
    assert texts(findings, str) == ["3 of 7 passed."]
    died, failed, spoiled = texts(findings, Failed)
    assert "test_dies" in died and "exited with 3" in died
    assert "assert 1 == 2" in failed and "in the teardown" in spoiled
    absent, skipped = texts(findings, Skipped)
    assert "nothing_" in absent and "no such luck" in skipped


def test_a_python_file_that_does_not_import_fails(work, tmp_path):
    (tmp_path / "test_sample.py").write_text("import nothing_")
    with pytest.raises(Failed, match="nothing_"):
        list(run_pytest(work, [tmp_path], {}))


@pytest.mark.parametrize(
    ("script", "failures", "message"),
    [
        ('for t; do [ $t != b ] || sleep 60; echo "ok $t"; done', "b", "printed nothing"),
        ('for t; do echo "ok $t"; done; exit 9', "d", "exited with 9"),
        ("exit 0", "abcd", "exited with 0"),
    ],
)
def test_only_a_clean_end_passes(work, script, failures, message):
    names = list("abcd")
    work.run_tests("", names, lambda left: Command(["sh", "-c", script, "sh", *left], patience=2))
    found = texts(work.tally(names), Failed)
    assert "".join(text[1] for text in found) == failures
    assert message in found[-1]


def test_no_tests_is_a_failure(work):
    with pytest.raises(Failed, match="No test"):
        list(work.tally([]))


def test_stdout_is_whole_and_apart_from_stderr(work):
    code = "import sys; print(sys.stdin.read()); print('noise', file=sys.stderr)"
    text = "line\n" * 20000
    assert work.output("", Command([sys.executable, "-c", code], stdin=text)) == text + "\n"
