"""Data about models and languages. It loads no model code, so the API may import it."""
