"""What each part of a batch's step works with: the batch, its two buckets, and its lease."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from stenofarm.farm import Farm
from stenofarm.models import batches, tasks
from stenofarm.models.database import Session, from_now
from stenofarm.models.tables import Batch, Job, Task
from stenofarm.services.sources import bucket_and_prefix
from stenofarm.workers.process.leases import Lease

T = TypeVar("T")
R = TypeVar("R")

# The items whose requests to the store are under way at once.
THREADS = 8


class BatchContext:
    """The batch's rows are as of the last `fenced` transaction."""

    job: Job
    batch: Batch
    task: Task

    def __init__(self, farm: Farm, lease: Lease) -> None:
        self.farm, self.lease = farm, lease
        with self.fenced():
            source, self.source_prefix = bucket_and_prefix(self.batch.source_folder, "source")
            output, self.output_prefix = bucket_and_prefix(self.batch.output, "output")
        self.source, self.output = farm.bucket(source), farm.bucket(output)

    @contextmanager
    def fenced(self) -> Iterator[Session]:
        """Open a transaction that holds the batch's lock, or raise if the lease is lost.

        It renews the lease too, since the heartbeat passes over a task that is locked.
        """
        self.lease.progress()
        with self.farm.database.transaction() as session:
            self.job, self.task = tasks.lock_if_leased(session, self.lease.claim)
            self.task.lease_until = from_now(self.farm.settings.lease_seconds)
            self.batch = batches.of_job(session, self.job)
            yield session


def in_threads(function: Callable[[T], R], values: Iterable[T]) -> list[R]:
    with ThreadPoolExecutor(THREADS, "batch") as pool:
        return list(pool.map(function, values))
