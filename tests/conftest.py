import os

import pytest

from stenofarm.speech.loading import load_recogniser, locate_checkpoint

# Before anything imports boto3, and so that no setting of the developer's reaches a test's farm.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
for name in list(os.environ):
    if name.startswith("STENOFARM_") and name not in ("STENOFARM_CACHE_DIR", "STENOFARM_KERNELS"):
        del os.environ[name]
# Also on a machine with a GPU, unless a test asks for it.
os.environ["STENOFARM_ACCELERATOR"] = "cpu"


@pytest.fixture(scope="session", autouse=True)
def _own_state(tmp_path_factory):
    """What `transcribe` remembers stays out of the developer's home."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(scope="session")
def tiny_folder():
    return locate_checkpoint("whisper-tiny")


@pytest.fixture(scope="session")
def tiny():
    return load_recogniser("whisper-tiny")
