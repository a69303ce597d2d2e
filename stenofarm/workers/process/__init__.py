"""What makes a worker process: its Celery consumer, task runner and leases."""
