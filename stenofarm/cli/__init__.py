"""The `stenofarm` command.

`main` imports every command, so a command imports heavy libraries (NumPy, boto3, SQLAlchemy, PyAV)
only inside its function.
"""
