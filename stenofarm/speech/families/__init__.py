"""Model families: one folder for each name in the catalogue's `FAMILIES`.

`stenofarm.speech.registry` says what a folder has to provide. No family imports another.
"""
