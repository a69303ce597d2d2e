"""Tells who speaks when: two small networks on onnxruntime, and clustering."""
