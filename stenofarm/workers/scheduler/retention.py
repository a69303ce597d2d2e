"""Erases what has had its time: jobs past their retention, and objects that no job owns."""

import logging
import threading

from stenofarm.farm import Farm
from stenofarm.models import jobs, uploads
from stenofarm.services import objects
from stenofarm.services.outages import outage
from stenofarm.timebase import DAY_SECONDS

logger = logging.getLogger(__name__)

ROUND_SECONDS = 2
BATCH = 50


def tidy_until(farm: Farm, stop: threading.Event) -> None:
    """It waits for the store, and so has a thread of its own beside the dispatcher."""
    while not stop.wait(ROUND_SECONDS):
        for chore in (_expire_jobs, _erase_leftovers):
            try:
                chore(farm)
            except Exception as error:
                if not outage(error):
                    logger.exception("Could not tidy up")


def _expire_jobs(farm: Farm) -> None:
    if (days := farm.settings.retention_days) is None:
        return
    with farm.database.transaction() as session:
        for job in jobs.lock_expired(session, days * DAY_SECONDS, BATCH):
            logger.info("The job is past its retention", extra={"job_id": job.id})
            jobs.mark_deleted(session, job)


def _erase_leftovers(farm: Farm) -> None:
    with farm.database.transaction() as session:
        due = uploads.due(session, BATCH)
    for job_id in due:
        farm.storage.erase_under(objects.job_prefix(job_id))
        with farm.database.transaction() as session:
            uploads.erased(session, job_id)
