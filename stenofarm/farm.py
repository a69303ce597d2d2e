"""The connections that every part of a farm shares: the database, the store and the SSRF guard."""

from functools import cached_property
from typing import TYPE_CHECKING

from stenofarm.catalog.models import canonical_model
from stenofarm.models import fleet, tenants
from stenofarm.models.database import (
    SCHEMA_REVISION,
    Database,
    require_current_schema,
    schema_revision,
    upgrade_schema,
)
from stenofarm.services.buckets import Bucket
from stenofarm.services.http import AddressGuard
from stenofarm.services.s3 import S3Config, Storage
from stenofarm.settings import DEFAULT_TENANT, Settings

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client


class Farm:
    """The settings, and the clients of the database and the store."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = Database(settings.require("database_url"))
        self.storage = Storage(settings)
        self.guard = AddressGuard(settings.allow_hosts)

    def bucket(self, name: str) -> Bucket:
        """Return a bucket that an `s3://` URL names. Check the tenant's permission first."""
        return Bucket(self.source_client, name)

    @cached_property
    def source_client(self) -> "S3Client":
        """The client for `s3://` URLs. It is the store's own, unless the settings differ."""
        config = S3Config.for_sources(self.settings)
        is_own = config == S3Config.for_own_store(self.settings)
        return self.storage.client if is_own else config.connect()

    def close(self) -> None:
        self.database.engine.dispose()
        self.storage.client.close()

    def set_up(self) -> None:
        """Create or upgrade whatever the farm stores. It is idempotent."""
        settings = self.settings
        if schema_revision(self.database) < SCHEMA_REVISION:
            upgrade_schema(self.database)
        self.storage.create_bucket()
        if settings.cors_origins:
            self.storage.allow_uploads_from(settings.cors_origins)
        with self.database.transaction() as session:
            tenants.ensure_tenant(session, DEFAULT_TENANT, settings.webhook_secret)
            if settings.api_key:
                tenants.add_key(session, DEFAULT_TENANT, settings.api_key)
            if settings.model:
                fleet.set_default_model(session, canonical_model(settings.model))


def join_farm(settings: Settings) -> Farm:
    """Connect to a farm that is set up already."""
    farm = Farm(settings)
    require_current_schema(farm.database)
    return farm
