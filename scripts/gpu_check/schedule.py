"""Takes the steps one after another, so that nothing runs beside a step that times."""

import time
import traceback
from collections.abc import Callable, Sequence
from typing import NamedTuple

from outcomes import Failed, Findings, Hopeless, Skipped, Unfinished
from report import Report, Section
from work import Work, quote


class Step(NamedTuple):
    run: Callable[[Work], Findings]
    work: Work


def _take(step: Step, section: Section, report: Report) -> bool:
    """False if the later steps have no hope."""
    try:
        for finding in step.run(step.work):
            section.add(finding)
            report.write()
    except Unfinished as cause:
        if section.paragraphs:
            section.add(str(cause))
        return True
    except Skipped as reason:
        section.add(reason)
        section.state = "skipped"
        return True
    except Failed as failure:
        section.add(failure)
        section.state = "ended"
        return not isinstance(failure, Hopeless)
    except Exception:  # even a fault in this script must not stop the later steps
        section.add(Failed(quote("The check itself broke", traceback.format_exc())))
    section.state = "ended"
    return True


def take_steps(steps: Sequence[Step], report: Report) -> None:
    """Past the budget too: a step then reports what the journal has, and starts nothing."""
    report.write()
    blocker = ""
    for step in steps:
        name = step.work.step
        section = report.sections[name]
        if blocker:
            section.add(Skipped(f"`{blocker}` failed."))
            section.state = "skipped"
            continue
        began = time.monotonic()
        if not _take(step, section, report):
            blocker = name
        section.seconds = step.work.journal.add_seconds(name, time.monotonic() - began)
        report.write()
        if section.paragraphs:
            text = "\n\n".join(section.paragraphs)
            print(f"== {name}: {section.result}, {section.seconds:.0f} s\n{text}\n", flush=True)
    report.write()
