"""Changes what a decoder says: phrases to boost or suppress, and filters written in Python."""
