"""The one-machine farm: installs, starts and supervises its services and its processes."""
