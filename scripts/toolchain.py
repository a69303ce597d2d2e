"""Installs tools from conda-forge into a folder.

They are the packages named after the folder, or else Rust and a linker if the machine lacks them.
"""

import asyncio
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

WORKSPACE = Path(__file__).parents[1] / "engine" / "Cargo.toml"


def numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def has_rust(oldest: str) -> bool:
    if not (shutil.which("cargo") and shutil.which("rustc")):
        return False
    answer = subprocess.run(["rustc", "--version"], capture_output=True, text=True)
    return numbers(answer.stdout) >= numbers(oldest)


async def install(packages: list[str], prefix: Path) -> None:
    import rattler

    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], packages, virtual_packages=machine)
    await rattler.install(records, prefix, show_progress=sys.stderr.isatty())


def main(prefix: Path, packages: list[str]) -> None:
    if packages:
        asyncio.run(install(packages, prefix))
        return
    oldest = tomllib.loads(WORKSPACE.read_text())["workspace"]["package"]["rust-version"]
    if not (has_rust(oldest) and shutil.which("cc")):
        print(f"Installing Rust and a linker into {prefix}", file=sys.stderr)
        asyncio.run(install([f"rust >={oldest}", "c-compiler"], prefix))


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), sys.argv[2:])
