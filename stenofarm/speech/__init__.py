"""Speech recognition: model families, runtimes, guards, word timing and live decoding.

Importing this package turns off the telemetry of the libraries that it uses, in this process and
its children. They read these variables as they load, and no other package imports them.
"""

import os

os.environ.update(
    DO_NOT_TRACK="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    # Only recent versions of huggingface_hub pass their own setting on to hf-xet.
    HF_XET_TELEMETRY_ENABLED="0",
    ORT_DISABLE_TELEMETRY="1",
    VLLM_NO_USAGE_STATS="1",
)
