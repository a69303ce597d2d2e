"""Whose model gets a place for an on-demand worker, and which worker has to give one up.

A tenant holds each place whose worker it has work for. The tenant that holds the fewest goes first,
and of equals the one served longest ago, as with the slots of a worker.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from math import inf

from stenofarm.models.fleet import Post

IDLE_SECONDS = 300
# A tenant that sends its jobs one after another is not idle between them.
PAUSE_SECONDS = 10
# A turn is long beside the time that its model took to load, so that little is spent on loading.
MIN_TURN_SECONDS, TURN_PER_LOAD = 30, 4

Demand = Mapping[Post, Collection[str]]


@dataclass
class _Place:
    started_at: float
    busy_at: float
    turn_ends_at: float = inf


class Turns:
    def __init__(self) -> None:
        self._places: dict[Post, _Place] = {}
        self._demand: Demand = {}
        self._held: Counter[str] = Counter()
        self._served_at: dict[str, float] = {}
        self._wanted_since: dict[Post, float] = {}
        self._now = 0.0

    def observe(self, now: float, placed: Mapping[Post, bool], demand: Demand) -> None:
        """`placed` says of each worker if it is ready. `demand` has who has work for each post."""
        self._now, self._demand = now, demand
        self._places = {post: self._places.get(post) or _Place(now, now) for post in placed}
        for post, place in self._places.items():
            if post in demand:
                place.busy_at = now
            if placed[post] and place.turn_ends_at == inf:
                turn = max(MIN_TURN_SECONDS, TURN_PER_LOAD * (now - place.started_at))
                place.turn_ends_at = now + turn
        self._held = Counter(tenant for post in placed for tenant in demand.get(post, ()))
        self._served_at |= dict.fromkeys(self._held, now)
        waiting = (post for post in demand if post not in placed)
        self._wanted_since = {post: self._wanted_since.get(post, now) for post in waiting}

    def next_in_line(self) -> Post | None:
        def rank(post: Post) -> tuple[tuple[int, float], float, Post]:
            claims = ((self._held[t], self._served_at.get(t, -inf)) for t in self._demand[post])
            return min(claims), self._wanted_since[post], post

        return min(self._wanted_since, key=rank, default=None)

    def unused(self) -> list[Post]:
        return [post for post in self._places if self._idle_seconds(post) > IDLE_SECONDS]

    def giving_way_to(self, wanted: Post, streaming: Collection[Post] = ()) -> Post | None:
        """Every place is taken. Give the one that `wanted` may have now, if there is one.

        Tasks can wait and live streams cannot, so a worker that is `streaming` is the last choice.
        """
        held = self._share(wanted)
        if idle := [post for post in self._places if post not in self._demand]:
            post = max(idle, key=self._idle_seconds)
            return post if not held or self._idle_seconds(post) > PAUSE_SECONDS else None
        able = [
            post
            for post, place in self._places.items()
            # With a lead of one, the two would only swap their shares, so they take turns.
            if self._share(post) - held >= (1 if self._now >= place.turn_ends_at else 2)
        ]
        able.sort(key=lambda p: (-self._share(p), p in streaming, self._places[p].started_at))
        return next(iter(able), None)

    def _share(self, post: Post) -> int:
        """The places of that tenant which has the fewest, of those with work for the post."""
        return min(self._held[tenant] for tenant in self._demand[post])

    def _idle_seconds(self, post: Post) -> float:
        return self._now - self._places[post].busy_at
