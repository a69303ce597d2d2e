"""Small file systems that tests can fill."""

import subprocess
from contextlib import contextmanager, suppress

import psutil

MEBIBYTE = 2**20


@contextmanager
def small_disk(folder, size):
    """Yield a folder on a file system of its own, or None if we may not mount one."""
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", f"size={size}", "small", folder]
    if subprocess.run(mount, capture_output=True).returncode:
        yield None
        return
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def free(folder):
    return psutil.disk_usage(str(folder)).free


def fill(path, leaving=0):
    """Write a file, as another program might, until its disk has only so many bytes free."""
    with suppress(OSError), path.open("ab", buffering=0) as file:
        while (excess := free(path) - leaving) > 0:
            file.write(bytes(min(excess, MEBIBYTE)))
