"""What loads a farm: an instant recogniser, and tables full of jobs."""
