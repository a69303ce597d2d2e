"""AssemblyAI's routes under /v2, as a translation onto our jobs."""
