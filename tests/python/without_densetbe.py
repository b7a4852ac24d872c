"""Usage: without_densetbe.py LIBRARY JOB FILE

Runs one of the jobs below on the calls in FILE, and writes its result there. The process never
imports densetbe, so the operator library serves every call.
"""

import ctypes
import sys
from concurrent.futures import ThreadPoolExecutor

import torch


def attempt(call):
    """The output, or the error's message."""
    name, *arguments = call
    try:
        return getattr(torch.ops.densetbe, name)(*arguments)
    except RuntimeError as error:
        return str(error)


def in_turn(calls):
    return list(map(attempt, calls))


def at_once(calls):
    torch.set_num_threads(2)
    with ThreadPoolExecutor(8) as threads:
        return list(threads.map(attempt, calls))


def on_a_side_stream(calls):
    """The ids arrive late on that stream. On any other, the lookup would find zeros."""
    ((name, weights, ids, *rest),) = calls
    late = torch.zeros_like(ids)
    attempt((name, weights, late, *rest))  # making the layout could wait for the whole GPU
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        attempt((name, weights, late, *rest))  # and so could this stream's first allocation
        torch.cuda._sleep(500_000_000)
        late.copy_(ids)
        return [attempt((name, weights, late, *rest)).cpu()]


def bytes_in_use():
    class Statistics(ctypes.Structure):
        _fields_ = (("numbers", ctypes.c_size_t * 10),)

    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = Statistics
    numbers = mallinfo2().numbers
    return numbers[4] + numbers[7]  # hblkhd and uordblks


def growth(calls):
    """The bytes that each call leaves allocated, and the references that it keeps to tensors."""
    tensors = [value for call in calls for value in call if isinstance(value, torch.Tensor)]
    references = sum(tensor._use_count() for tensor in tensors)
    sizes, repeats = [], 1000
    for call in calls:
        attempt(call)
        before = bytes_in_use()
        for _ in range(repeats):
            attempt(call)
        sizes.append((bytes_in_use() - before) / repeats)
    return sizes, sum(tensor._use_count() for tensor in tensors) - references


def schemas(_calls):
    operators = torch.ops.densetbe
    return [str(each.default._schema) for each in (operators.lookup, operators.forward)]


if __name__ == "__main__":
    library, job, file = sys.argv[1:]
    torch.ops.load_library(library)
    torch.save(globals()[job](torch.load(file)), file)
    assert "densetbe" not in sys.modules
