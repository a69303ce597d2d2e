"""A child process of the API's `pool`. Each piece of work has a socket and a thread."""

import os
import pickle
import signal
import socket
import sys
import threading
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stenofarm.farm import Farm

# About a quarter of a contested core. With much less, busy model workers would starve exports.
NICENESS = 5

_farm: "Farm | None" = None
_joining = threading.Lock()


def main() -> None:
    os.nice(NICENESS)
    # The API finishes the requests in hand when it is asked to stop, and needs us for that.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    from stenofarm import logs

    logs.configure(structured=True)
    control = socket.socket(fileno=sys.stdin.fileno())
    with suppress(OSError):
        while descriptors := socket.recv_fds(control, 1, 1)[1]:
            threading.Thread(target=_serve, args=descriptors, daemon=True).start()
    os._exit(0)


def _serve(descriptor: int) -> None:
    hung_up = (OSError, EOFError, pickle.UnpicklingError)
    with socket.socket(fileno=descriptor) as channel, suppress(*hung_up):
        _work(channel)


def _work(channel: socket.socket) -> None:
    global _farm
    # One thread at a time, as unpickling imports modules.
    with _joining:
        from stenofarm.api.errors import as_refusal
        from stenofarm.api.process_pool import LENGTH_BYTES
        from stenofarm.farm import Farm

        with channel.makefile("rb") as file:
            settings, work = pickle.load(file)
        _farm = _farm or Farm(settings)

    def reply(data: bytes, sign: int = 1) -> None:
        channel.sendall((sign * len(data)).to_bytes(LENGTH_BYTES, signed=True) + data)

    try:
        for item in work(_farm):
            try:
                reply(pickle.dumps(item))
                if not channel.recv(1):
                    return
            except OSError:
                return
    except Exception as error:
        refusal = as_refusal(error)
        reply(pickle.dumps((refusal.code, refusal.message)), sign=-1)
    else:
        reply(b"")


if __name__ == "__main__":
    main()
