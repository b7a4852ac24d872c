"""A pytest plugin that prints each result at once, on one line, as the C runner does."""

import sys

import pytest

_reports: list[pytest.TestReport] = []  # of the running test's setup, call and teardown


def _say(text: str) -> None:
    print(text, file=sys.__stdout__, flush=True)


def _reason(report: pytest.TestReport | pytest.CollectReport) -> str:
    reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else "expected to fail"
    return " ".join(reason.removeprefix("Skipped: ").split())


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--test", action="append", help="run only the tests with these exact ids")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if wanted := config.getoption("test"):
        items[:] = [item for item in items if item.nodeid in wanted]


def pytest_collectreport(report: pytest.CollectReport) -> None:
    if report.failed:
        _say(report.longreprtext)
    elif report.skipped:
        _say(f"skip   {report.nodeid}\t{_reason(report)}")


def pytest_collection_finish(session: pytest.Session) -> None:
    for item in session.items if session.config.getoption("collectonly") else ():
        _say(f"found {item.nodeid}")


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    _reports.append(report)


def pytest_runtest_logfinish(nodeid: str) -> None:
    failed = [report for report in _reports if report.failed]
    skipped = [report for report in _reports if report.skipped]
    for report in failed:
        _say(report.capstdout + report.capstderr + report.longreprtext)
    if failed:
        _say(f"FAILED {nodeid}")
    else:
        _say(f"skip   {nodeid}\t{_reason(skipped[0])}" if skipped else f"ok     {nodeid}")
    _reports.clear()
