"""The options of a job, and the text that users put in them."""
