"""A forked child has none of its parent's threads, and must not wait for them."""

import subprocess
import sys

import pytest

START = """
import os, signal, sys, threading
import torch
import densetbe
from densetbe.torch import DenseTBE, check_faults, optim
from densetbe.torch._passes import devices, threads

def run_in_child(function):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        os._exit(0 if function() else 1)
    assert os.waitpid(child, 0)[1] == 0
"""

TRAIN = """
torch.set_num_threads(3)
ids, offsets = torch.randint(5000, (2**17,)), torch.arange(0, 2**17 + 1, 16)

def train():
    torch.manual_seed(0)
    module = DenseTBE([(5000, 64)] * 4, use_cpu=True, sparse=SPARSE)
    optimizer = optim.Adagrad(module, lr=0.1)
    output = module(ids, offsets)
    output.square().sum().backward()
    optimizer.step()
    return torch.cat([output.flatten(), module.weights])

expected = train()

def train_in_child():
    return torch.equal(train(), expected) and torch.get_num_threads() == CHILD_THREADS

run_in_child(train_in_child)
with torch.multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.apply_async(train_in_child).get(60)
assert torch.equal(train(), expected) and torch.get_num_threads() == 3
"""


def run(script):
    done = subprocess.run([sys.executable, "-c", START + script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("sparse", [False, True])
def test_a_child_trains_to_the_same_bits_on_threads_of_its_own(sparse):
    run(f"SPARSE, CHILD_THREADS = {sparse}, 3" + TRAIN)


def test_a_child_keeps_to_one_thread_where_the_parents_cannot_be_ended():
    run("SPARSE, CHILD_THREADS = False, 1\nthreads.libtorch = None" + TRAIN)


@pytest.mark.parametrize("lock", ["devices.cpu._lock", "densetbe._tables._count_lock"])
def test_a_child_counts_skipped_ids_though_a_thread_was_counting(lock):
    run(f"""
tables = densetbe.Tables([(1, 1)], on_bad_index="skip")
{lock}.acquire()
threading.Timer(0.2, {lock}.release).start()
run_in_child(lambda: tables.lookup([5], [0, 1]).size == tables.skipped_ids and check_faults() == 0)
""")
