"""A worker process: its Celery consumer, its task runner and its heartbeat."""
