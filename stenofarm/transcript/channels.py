"""Parts the chunks of a recording whose channels were transcribed separately."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain

from stenofarm.transcript.chunks import Chunk


def by_channel(chunks: Iterable[Chunk], count: int | None) -> list[Iterator[Chunk]]:
    """Give each channel's chunks, or one series if they were mixed.

    While one channel is silent, the results of the others are held.
    """
    source = iter(chunks)
    if count is None:
        first = next(source, None)
        if first is None or first[1].channel is None:
            return [chain([first] if first else [], source)]
        # The recording is still being cut.
        so_far = [first, *source]
        source, count = iter(so_far), 1 + max(result.channel or 0 for _, result in so_far)
    waiting: list[deque[Chunk]] = [deque() for _ in range(count)]

    def series(own: deque[Chunk]) -> Iterator[Chunk]:
        while True:
            while not own and (chunk := next(source, None)):
                waiting[chunk[1].channel or 0].append(chunk)
            if not own:
                return
            yield own.popleft()

    return [series(own) for own in waiting]
