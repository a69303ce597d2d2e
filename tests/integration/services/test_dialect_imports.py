import subprocess
import sys

SCRIPT = """
import sys
from stenofarm.models.dialects import all_dialects
print(len(all_dialects()) > 1, {"fastapi", "starlette"} & set(sys.modules))
"""


def test_a_worker_can_load_every_dialect_without_fastapi():
    assert subprocess.check_output([sys.executable, "-c", SCRIPT], text=True) == "True set()\n"
