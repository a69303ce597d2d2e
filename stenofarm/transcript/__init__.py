"""What a job produces, and how it is made from the results of its chunks.

`stitching` turns those into segments, with `postprocess` for their text, or `script_alignment` for
a user's script. `export` writes the segments out.
"""
