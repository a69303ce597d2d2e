"""The dispatcher process: its loop, its scheduling policy and its maintenance duties."""
