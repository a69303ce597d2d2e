"""Other services' APIs, one to a folder. `stenofarm.models.dialects` says how to add one."""
