"""The dispatcher, and the Celery workers that run each stage of a job."""
