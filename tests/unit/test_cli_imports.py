"""Every command pays for what `stenofarm.cli.main` imports."""

import subprocess
import sys


def test_the_commands_start_without_heavy_libraries():
    program = "import sys, stenofarm.cli.main; print(*sys.modules)"
    imported = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert "typer" in imported
    assert imported & {"av", "boto3", "numpy", "sqlalchemy"} == set()
