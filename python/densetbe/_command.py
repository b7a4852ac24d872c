"""The `tbe` that pip installs. The program itself lies in the package, beside its library."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from . import _native


def main() -> NoReturn:
    program = Path(_native.__file__).with_name("tbe")  # an editable install has two folders
    for number in signal.SIGPIPE, signal.SIGXFSZ:  # Python ignores them, and so would the program
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execv(program, ["tbe", *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"tbe: cannot run {program}: {error.strerror}")
