"""OpenAI's audio routes, as a translation onto our jobs."""
