"""The machinery of a resumable run: find recordings, submit them, write their transcripts."""
