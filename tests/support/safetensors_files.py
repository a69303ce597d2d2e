"""Writes safetensors files, in any of the usual precisions, without torch."""

import json

import numpy as np


def write_safetensors(path, tensors, dtype="F32"):
    header, data = {}, b""
    for name, values in tensors.items():
        start, data = len(data), data + _encode(values, dtype)
        header[name] = {"dtype": dtype, "shape": values.shape, "data_offsets": [start, len(data)]}
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def _encode(values, dtype):
    if dtype == "BF16":
        mantissas, exponents = np.frexp(values)
        rounded = np.ldexp(np.round(mantissas * 256) / 256, exponents)
        return rounded.view(np.uint16)[1::2].tobytes()
    return values.astype({"F32": np.float32, "F16": np.float16}[dtype]).tobytes()
