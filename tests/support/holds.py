"""Holds a tenant's jobs at a stage of a real farm, with triggers on its table of tasks."""

from contextlib import contextmanager

from stenofarm.models.database import TASKS_CHANNEL, notify
from tests.support.farm import wait_for

_INSTALL = """
CREATE SCHEMA holding;
CREATE TABLE holding.holds (tenant text, kind text, moment text);

CREATE FUNCTION holding.is_held(task tasks, at text) RETURNS boolean LANGUAGE sql AS $$
    SELECT EXISTS (SELECT FROM holding.holds WHERE holds = (task.party, task.kind, at))
$$;
CREATE FUNCTION holding.hold() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_OP = 'INSERT' AND holding.is_held(NEW, 'start') THEN
        NEW.parked = true;
        NEW.not_before = now() + interval '1 day';
    END IF;
    WHILE NEW.state = 'done' AND holding.is_held(NEW, 'commit') LOOP
        PERFORM pg_sleep(0.02);
    END LOOP;
    RETURN NEW;
END $$;
CREATE TRIGGER hold BEFORE INSERT OR UPDATE ON tasks FOR EACH ROW EXECUTE FUNCTION holding.hold();
"""


@contextmanager
def installed_holds(farm):
    farm.sql(_INSTALL)
    try:
        yield Holds(farm)
    finally:
        farm.sql("DELETE FROM holding.holds")
        farm.sql("DROP SCHEMA holding CASCADE")


class Holds:
    def __init__(self, farm):
        self._farm = farm

    def before(self, tenant, *kinds):
        """Park the tenant's tasks of these kinds as they are enqueued."""
        for kind in kinds:
            self._add(tenant, kind, "start")

    def before_commit(self, tenant, kind):
        """Stall them in their last transaction, once they have done their work in the store."""
        self._add(tenant, kind, "commit")

    def wait_until_parked(self, job_id, kind):
        query = "SELECT 1 FROM tasks WHERE job_id = :job AND kind = :kind AND parked"
        wait_for(lambda: self._farm.sql(f"{query} AND state = 'ready'", job=job_id, kind=kind))

    def wait_until_stalled(self, count):
        query = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
        wait_for(lambda: len(self._farm.sql(query)) == count)

    def release(self, tenant, kind):
        hold = "DELETE FROM holding.holds WHERE tenant = :tenant AND kind = :kind"
        self._farm.sql(hold, tenant=tenant.name, kind=kind)
        make_due(self._farm, tenant, kind)

    def _add(self, tenant, kind, moment):
        hold = "INSERT INTO holding.holds VALUES (:tenant, :kind, :moment)"
        self._farm.sql(hold, tenant=tenant.name, kind=kind, moment=moment)


def make_due(farm, tenant, kind):
    """Have the tenant's parked tasks of this kind run now, as if their time had come."""
    farm.sql(
        "UPDATE tasks SET parked = false, not_before = now() "
        "WHERE party = :tenant AND kind = :kind AND state = 'ready' AND parked",
        tenant=tenant.name,
        kind=kind,
    )
    with farm.inside.database.transaction() as session:
        notify(session, TASKS_CHANNEL)


def finish_cleanup(farm, tenant):
    """Run the tenant's cleanup tasks now, and wait for them."""
    make_due(farm, tenant, "cleanup")
    still_open = (
        "SELECT 1 FROM tasks WHERE party = :tenant AND kind = 'cleanup' "
        "AND state IN ('ready', 'sent', 'running')"
    )
    wait_for(lambda: not farm.sql(still_open, tenant=tenant.name))
