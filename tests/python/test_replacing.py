"""What a save leaves when it is interrupted or killed, and whom the new file lets in."""

import contextlib
import errno
import os
import signal
import struct
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from densetbe import Tables
from densetbe.torch import DenseTBE

LARGE = [(2**20, 64)]  # 256 MB in FP32
ACL, DEFAULT_ACL = "system.posix_acl_access", "system.posix_acl_default"
OWNER, NAMED_USER, GROUP, MASK, OTHERS = 0x01, 0x02, 0x04, 0x10, 0x20
NO_ID = 2**32 - 1


@pytest.fixture
def path(path):
    """With an old file there."""
    old = path.with_name("tables")
    Tables([(4, 4)]).save(old)
    return old


def bytes_written(process, folder):
    """To the file that the process has open in the folder, which may have no name."""
    with contextlib.suppress(OSError):
        for link in Path(f"/proc/{process}/fd").iterdir():
            with contextlib.suppress(OSError):
                if link.readlink().parent == folder:
                    return link.stat().st_size
    return 0


class StopError(Exception):
    pass


@pytest.mark.parametrize("raised", [KeyboardInterrupt, SystemExit, StopError])
@pytest.mark.parametrize("kind", ["numpy", "torch"])
def test_a_signal_that_raises_stops_a_save_and_keeps_the_old_file(path, kind, raised):
    old = path.read_bytes()
    tables = Tables(LARGE) if kind == "numpy" else DenseTBE(LARGE, device="meta")
    if kind == "torch":
        tables.to_empty(device="cpu")
    written = []

    def handle(*_):
        """Raises once the save is under way, which it can only see from inside the save."""
        if not written and (count := bytes_written("self", path.parent)):
            written.append(count)
            raise raised

    before = signal.signal(signal.SIGALRM, handle)
    signal.setitimer(signal.ITIMER_REAL, 0.002, 0.002)
    try:
        with pytest.raises(raised):
            tables.save(path)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    assert written[0] < 2**27
    assert path.read_bytes() == old
    assert list(path.parent.iterdir()) == [path]


def test_a_signal_that_does_not_raise_lets_a_save_finish(path):
    tables = Tables([(2**16, 64)])
    tables.init_normal()
    before = signal.signal(signal.SIGALRM, lambda *_: None)
    signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
    try:
        tables.save(path)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    assert (Tables.load(path).weights == tables.weights).all()


def test_another_thread_can_save(path):
    thread = threading.Thread(target=Tables([(7, 3)]).save, args=[path])
    thread.start()
    thread.join()
    assert Tables.load(path).shapes == [(7, 3)]


@pytest.mark.parametrize("killer", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_save_leaves_nothing(path, killer):
    try:
        os.close(os.open(path.parent, os.O_WRONLY | os.O_TMPFILE))
    except OSError:
        pytest.skip("this file system has no O_TMPFILE")
    old = path.read_bytes()
    code = f"import densetbe; densetbe.Tables({LARGE * 4}).save({str(path)!r})"
    with subprocess.Popen([sys.executable, "-c", code]) as child:
        while child.poll() is None and not bytes_written(child.pid, path.parent):
            pass
        child.send_signal(killer)
    assert child.returncode == -killer
    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == old


def set_attribute(path, name, value):
    try:
        os.setxattr(path, name, value)
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise
        pytest.skip(f"this file system has no {name}")


def acl_for_one_user():
    """The mode then shows the mask, rw, in the place of a group that has no rights."""
    entries = [(OWNER, 6, NO_ID), (NAMED_USER, 6, 4321), (GROUP, 0, NO_ID), (MASK, 6, NO_ID)]
    entries.append((OTHERS, 0, NO_ID))
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)


def test_a_save_keeps_the_acl_and_the_users_attributes(path):
    set_attribute(path, ACL, acl_for_one_user())
    set_attribute(path, "user.trained", b"today")
    old = path.stat()
    Tables([(5, 5)]).save(path)
    assert path.stat().st_ino != old.st_ino
    assert path.stat().st_mode == old.st_mode
    assert os.getxattr(path, ACL) == acl_for_one_user()
    assert os.getxattr(path, "user.trained") == b"today"


def test_the_folders_default_acl_goes_to_new_files_alone(path):
    path.chmod(0o640)
    set_attribute(path.parent, DEFAULT_ACL, acl_for_one_user())
    Tables([(5, 5)]).save(path)
    Tables([(5, 5)]).save(path.with_name("new"))
    assert ACL not in os.listxattr(path)
    assert path.stat().st_mode & 0o777 == 0o640
    assert os.getxattr(path.with_name("new"), ACL) == acl_for_one_user()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_root_keeps_the_owner_and_the_group(path):
    os.chown(path, 4321, 8765)
    Tables([(5, 5)]).save(path)
    assert (path.stat().st_uid, path.stat().st_gid) == (4321, 8765)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_a_group_that_cannot_be_kept_passes_no_rights_to_another(path):
    os.chown(path.parent, 4321, 4321)
    os.chown(path, 4321, 8765)
    path.chmod(0o664)
    code = (
        "import densetbe, os; tables = densetbe.Tables([(5, 5)]); "
        "os.setgroups([]); os.setgid(4321); os.setuid(4321); tables.save('tables')"
    )
    subprocess.run([sys.executable, "-c", code], cwd=path.parent, check=True)
    assert (path.stat().st_gid, path.stat().st_mode & 0o777) == (4321, 0o644)
