"""The tables, and the guarded changes of state on them. All SQL is here."""
