"""What a job produces: value types, stitching and export formats."""
