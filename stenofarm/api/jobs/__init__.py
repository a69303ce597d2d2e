"""What every route does with a job: validate, receive, submit, wait and read."""
