"""Gives each snippet a reader's surroundings. See docs/testing.md."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest
from snippets import SOURCE
from workplace import Workplace, write_checkpoint, write_ratings


def pytest_addoption(parser):
    parser.addoption("--build", type=Path, help="the test build")
    parser.addoption("--python", default=sys.executable, help="runs the snippets of Python")
    parser.addoption("--slow", action="store_true", help="also install, train and benchmark")


@pytest.fixture
def place(request, tmp_path):
    """A scratch folder with the files that the docs name."""
    build = request.config.getoption("build")
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "PET_LOCAL_ADDR": "127.0.0.1"}
    environment.pop("MAKEFLAGS", None)
    folders = [Path(sys.executable).parent]
    (tmp_path / "examples").symlink_to(SOURCE / "examples")
    if build:
        build = build.resolve()
        folders.append(build)
        (tmp_path / "build").mkdir()
        for name, target in ("test", build), ("release", build), ("tools", SOURCE / "build/tools"):
            (tmp_path / "build" / name).symlink_to(target)
    environment["PATH"] = os.pathsep.join([*map(str, folders), environment["PATH"]])
    tables = {f"emb_l.{i}.weight": np.ones((100, 8), "<f4") for i in range(2)}
    for name in ("model", "tables"):
        write_checkpoint(tmp_path / f"{name}.safetensors", tables)
    write_ratings(tmp_path / "ratings.csv")
    options = map(request.config.getoption, ("python", "slow"))
    return Workplace(tmp_path, environment, build, *options)
