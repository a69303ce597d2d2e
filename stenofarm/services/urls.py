"""Masks the credentials in a URL, so that it can be shown, stored or passed on."""

import re
from typing import overload
from urllib.parse import unquote

MASK = "***"
# A value this long is taken for a token, whatever its name. A UUID is shorter.
_TOKEN_LENGTH = 40
_AUTHORITY = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]*://)([^/?#]*)")
_PARAMETER = re.compile(r"(?<=[?&#;])(?:([^?&#;=]*)=)?([^&#;]*)")
_SECRET_NAME = re.compile(
    r"sig(?!ned)|token|key$|keyid|secret|pass|pwd|credential|auth(?!or$)|hmac|hash|md5|jwt|session"
    r"|policy|ticket|^code$|^hdnt",
    re.IGNORECASE,
)


@overload
def masked(url: str) -> str: ...
@overload
def masked(url: None) -> None: ...
def masked(url: str | None) -> str | None:
    """Replace the password, and each parameter that looks like a signature or a token."""
    if url is None or not (start := _AUTHORITY.search(url)) or start[1].lower() == "s3://":
        return url
    userinfo, at, host = start[2].rpartition("@")
    user, colon, password = userinfo.partition(":")
    # A user's name without a password is a token.
    shown = at and (f"{user}{colon}{MASK}@" if password else f"{MASK}@")
    path, query = re.split(r"(?=[?#])|\Z", url[start.end() :], maxsplit=1)
    return url[: start.end(1)] + shown + host + path + _PARAMETER.sub(_masked_parameter, query)


def _masked_parameter(match: re.Match[str]) -> str:
    name, value = match.groups()
    if value and (len(value) >= _TOKEN_LENGTH or _SECRET_NAME.search(unquote(name or ""))):
        return match[0].removesuffix(value) + MASK
    return match[0]
