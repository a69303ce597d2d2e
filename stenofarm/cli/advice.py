"""Rewords the farm's advice, which names HTTP routes, for somebody who is using the commands."""

import re

_COMMANDS = {
    r"GET /v1/jobs/(\w+)/webhooks": r"`stenofarm jobs webhooks \1`",
    r"GET /v1/jobs/(\w+)\?wait=\d+": r"`stenofarm jobs transcript \1`",
    r"send DELETE /v1/jobs/(\w+)": r"run `stenofarm jobs delete \1`",
    r"GET /v1/jobs(?= )": "`stenofarm jobs list`",
    r"GET /v1/workers": "the dashboard's Fleet page",
    r"GET /openapi\.json lists the routes": "Check that STENOFARM_URL is the farm's address",
    r"Add partial=true": "Add --partial",
}


def for_commands(message: str) -> str:
    for route, command in _COMMANDS.items():
        message = re.sub(route, command, message)
    return message
