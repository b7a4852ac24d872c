"""The steps that train on several ranks, with a GPU for each."""

import os
import sys
from dataclasses import dataclass

from builds import Build
from correctness import run_pytest
from host import SOURCE, describe_package
from outcomes import Findings, Skipped
from processes import Command
from work import Work

MOST_RANKS = 3
REHEARSAL_RANKS = 2

# The build has kernels for GPU 0's architecture alone, and rank r takes GPU r.
COUNT_GPUS = """
import itertools, torch, torch.distributed as dist
kinds = [torch.cuda.get_device_capability(gpu) for gpu in range(torch.cuda.device_count())]
usable = list(itertools.takewhile(lambda kind: kind == kinds[0], kinds))
print(len(usable) if dist.is_available() and dist.is_nccl_available() else "no NCCL")
"""


def _count_ranks(work: Work) -> int:
    answer = work.output("count GPUs", Command([sys.executable, "-c", COUNT_GPUS])).splitlines()[-1]
    if answer == "no NCCL":
        raise Skipped("This PyTorch has no NCCL.")
    if answer == "0":
        raise Skipped("PyTorch finds no GPU for NCCL.")
    return min(int(answer), MOST_RANKS)


@dataclass
class Nccl:
    build: Build

    def _run(self, work: Work, file: str, *modules: str) -> Findings:
        inputs = repr([os.environ.get("CUDA_VISIBLE_DEVICES"), *map(describe_package, modules)])
        needs = "torch", "numpy", "pytest", *modules
        environment = self.build.python(work, "package", *needs, inputs=inputs)
        if self.build.is_emulated:
            backend, ranks = "gloo", REHEARSAL_RANKS
            yield f"In a rehearsal, on {ranks} ranks of gloo, with the CPU's kernels:"
        else:
            backend, ranks = "nccl", _count_ranks(work)
            alone = "On 1 rank of NCCL, so nothing passes between GPUs:"
            yield f"On {ranks} ranks of NCCL, with a GPU for each:" if ranks > 1 else alone
        environment |= {"TBE_TEST_BACKEND": backend, "TBE_TEST_RANKS": str(ranks)}
        # In one process, as a file's tests share one launch of the ranks.
        yield from run_pytest(work, [SOURCE / "tests/python" / file], environment, jobs=1)
        if self.build.is_emulated:
            raise Skipped("NCCL needs a GPU.")

    def sharded(self, work: Work) -> Findings:
        return self._run(work, "peers/test_sharded_backend.py", "torchrec", "fbgemm_gpu")

    def sparse_ddp(self, work: Work) -> Findings:
        return self._run(work, "test_sparse_backend.py")
