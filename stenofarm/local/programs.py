"""Installs PostgreSQL, Valkey and Garage from conda-forge, once for each machine."""

import asyncio
import fcntl
import hashlib
import os
import shutil
import sys
from pathlib import Path

from stenofarm.errors import FarmError

# A data folder belongs to one major version of PostgreSQL and of Garage.
PACKAGES = ("postgresql 18.*", "valkey-server 9.*", "garage 2.*")


def install(cache: Path, packages: tuple[str, ...] = PACKAGES) -> Path:
    """Install the services from conda-forge, once for each machine. Return their `bin` folder."""
    prefix = cache / f"programs-{hashlib.sha256(repr(packages).encode()).hexdigest()[:8]}"
    finished = prefix / "installed"
    if finished.exists():
        return prefix / "bin"
    # As root, PostgreSQL runs as another user, who has to read these files.
    umask = os.umask(0o022)
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / "programs.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not finished.exists():
                if packages == PACKAGES:
                    print("Installing PostgreSQL, Valkey and Garage (64 MB, once)", file=sys.stderr)
                shutil.rmtree(prefix, ignore_errors=True)
                asyncio.run(_solve_and_install(packages, prefix, cache / "downloads"))
                finished.touch()
                shutil.rmtree(cache / "downloads")
    except Exception as error:
        raise FarmError(
            "install_failed",
            f"Could not install PostgreSQL, Valkey and Garage from conda-forge into {cache}: "
            f"{error}\nCheck the network and STENOFARM_CACHE_DIR, or name services of your own in "
            "STENOFARM_DATABASE_URL, STENOFARM_BROKER_URL and STENOFARM_S3_URL.",
        ) from error
    finally:
        os.umask(umask)
    return prefix / "bin"


async def _solve_and_install(packages: tuple[str, ...], prefix: Path, downloads: Path) -> None:
    # Slow to import, and needed once.
    import rattler

    records = await rattler.solve(
        ["conda-forge"],
        packages,
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(
        records, prefix, cache_dir=downloads / "packages", show_progress=sys.stderr.isatty()
    )
