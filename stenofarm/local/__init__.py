"""The one-machine farm: installs, starts and supervises real services and the parts."""
