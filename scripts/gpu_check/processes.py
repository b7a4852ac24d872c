"""Runs a command within the budget, and ends it and all that it started."""

import contextlib
import os
import shlex
import signal
import subprocess
import tempfile
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from outcomes import Failed, Unfinished

# Between SIGTERM, at which make and the compilers remove their half-written files, and SIGKILL.
GRACE_SECONDS = 1.0
POLL_SECONDS = 0.02
TAIL_LINES = 30

# Every descendant of a command inherits this variable, even one that leaves the process group, as
# Ninja's compilers do. So a command can stay in the check's group, and dies when that is killed.
MARK = "TBE_GPU_CHECK_COMMAND"


class Budget:
    """When to stop: at a deadline, or when told to."""

    def __init__(self, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds - 2 * GRACE_SECONDS  # time to clean up
        self._is_stopped = False

    def stop_at_signals(self) -> None:
        def stop(*_: object) -> None:
            self._is_stopped = True

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, stop)

    def check(self) -> None:
        if self._is_stopped:
            raise Unfinished("The check was interrupted.")
        if time.monotonic() >= self._deadline:
            raise Unfinished("The budget ran out.")


@dataclass
class Command:
    words: Sequence[str | Path]
    environment: Mapping[str, str] = field(default_factory=dict)
    stdin: str = ""
    patience: float = 120  # seconds of silence, after which it counts as hung

    def __str__(self) -> str:
        settings = [f"{name}={shlex.quote(value)}" for name, value in self.environment.items()]
        return " ".join([*settings, shlex.join(map(str, self.words))])


@dataclass
class Ending:
    status: int
    how: str
    stdout: str
    tail: str  # of stdout and stderr


def _marked_processes(mark: str) -> list[int]:
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):  # it has gone, or is another user's
            if f"{MARK}={mark}".encode() in (entry / "environ").read_bytes().split(b"\0"):
                found.append(int(entry.name))
    return found


def _wait_while(condition: Callable[[], bool], seconds: float) -> None:
    limit = time.monotonic() + seconds
    while condition() and time.monotonic() < limit:
        time.sleep(POLL_SECONDS)


def _end_all(process: "subprocess.Popen[str]", mark: str) -> None:
    def send(number: int) -> None:
        process.send_signal(number)
        for pid in _marked_processes(mark):
            with contextlib.suppress(OSError):
                os.kill(pid, number)

    def is_alive() -> bool:
        return process.poll() is None or bool(_marked_processes(mark))

    for number, seconds in (signal.SIGTERM, GRACE_SECONDS), (signal.SIGKILL, GRACE_SECONDS / 4):
        if is_alive():
            send(number)
            _wait_while(is_alive, seconds)


class _Listener:
    """Hands each line on as it arrives, and notes when the last one did."""

    def __init__(self, process: "subprocess.Popen[str]", on_line: Callable[[str], None]) -> None:
        self.stdout: list[str] = []
        self.tail: deque[str] = deque(maxlen=TAIL_LINES)
        self.last_heard = time.monotonic()
        self._on_line = on_line
        self._threads = [
            threading.Thread(target=self._read, args=(pipe, pipe is process.stdout), daemon=True)
            for pipe in (process.stdout, process.stderr)
            if pipe
        ]
        for thread in self._threads:
            thread.start()

    def _read(self, pipe: IO[str], is_stdout: bool) -> None:
        with pipe:
            for line in pipe:
                self.last_heard = time.monotonic()
                if is_stdout:
                    self.stdout.append(line)
                self.tail.append(line)
                self._on_line(line.rstrip("\n"))

    def is_reading(self) -> bool:
        return any(thread.is_alive() for thread in self._threads)


def _start(command: Command, mark: str, merges_streams: bool) -> "subprocess.Popen[str]":
    with tempfile.TemporaryFile("w+") as stdin:  # a pipe could fill, and block past the deadline
        stdin.write(command.stdin)
        stdin.seek(0)
        try:
            return subprocess.Popen(
                command.words,
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT if merges_streams else subprocess.PIPE,
                encoding="utf-8",
                errors="replace",
                env={**os.environ, **command.environment, MARK: mark},
            )
        except OSError as error:
            raise Failed(f"`{command}` cannot start: {error.strerror}.") from error


def run(
    command: Command, budget: Budget, on_line: Callable[[str], None], merges_streams: bool = False
) -> Ending:
    """Raises Unfinished if the budget ends it."""
    budget.check()
    mark = uuid.uuid4().hex
    process = _start(command, mark, merges_streams)
    listener = _Listener(process, on_line)
    is_hung = False
    try:
        while (process.poll() is None or listener.is_reading()) and not is_hung:
            budget.check()
            time.sleep(POLL_SECONDS)
            if process.poll() is not None:
                _end_all(process, mark)  # what it left behind would keep its pipes open
            is_hung = time.monotonic() - listener.last_heard > command.patience
    finally:
        _end_all(process, mark)
        _wait_while(listener.is_reading, GRACE_SECONDS / 4)
    status = 1 if is_hung else process.returncode
    if status != 0:
        # Ctrl-C reaches the command too, and may do so first. That is no failure of the command.
        time.sleep(5 * POLL_SECONDS)
        budget.check()
    if is_hung:
        how = f"printed nothing for {command.patience:g} s, and was killed"
    elif status < 0:
        how = f"was ended by a signal: {signal.strsignal(-status)}"
    else:
        how = f"exited with {status}"
    return Ending(status, how, "".join(listener.stdout), "".join(listener.tail).rstrip())
