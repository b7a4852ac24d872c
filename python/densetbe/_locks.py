"""Locks that a forked child can use."""

import os
import threading


def fork_safe_lock() -> "threading.Lock":
    """A fork waits for it, or the child could inherit it from a thread that it does not have."""
    lock = threading.Lock()
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )
    return lock
