"""The batch stage: lists a bucket, creates its jobs and writes their outputs. See `step`."""
