"""The stages' handlers. `stenofarm.models.stages` declares the stages and their order."""
