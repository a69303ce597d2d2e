"""The tables, and every state change on them. All SQL is here. Start at `stages`."""
