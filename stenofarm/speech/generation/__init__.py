"""Token-by-token decoding, for autoregressive families. `generator` is where to start.

It applies contextual biasing (`biasing`), phrase suppression (`suppression`) and logits filters
(`filters`) through any `Backend`. `hotwords` merges a biased generation into a plain one.
"""
