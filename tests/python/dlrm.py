"""Runs examples/dlrm. A run gives the size and the AUC of each type of table that it printed."""

import contextlib
import importlib
import io
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples/dlrm"
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]


def import_from_example(name):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(EXAMPLE)
        patch.setattr(sys, "dont_write_bytecode", True)
        return importlib.import_module(name)


def _sizes_and_aucs(output):
    return [(int(size), float(auc)) for size, auc in re.findall(r"(\d+) bytes, AUC (.*)", output)]


def train(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        import_from_example("train").main(list(map(str, arguments)))
    return _sizes_and_aucs(output.getvalue())


def train_on_ranks(ranks, *arguments):
    command = [*TORCHRUN, f"--nproc-per-node={ranks}", EXAMPLE / "train.py", *map(str, arguments)]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    return _sizes_and_aucs(subprocess.check_output(command, text=True, env=environment))


def near(rows, tolerance):
    return [pytest.approx(row, abs=tolerance) for row in rows]
