"""Buckets of a user's own on a farm's store, and batches over them."""

import json
from contextlib import suppress
from uuid import uuid4

from tests.support.farm import PATIENCE_SECONDS


class UserBucket:
    def __init__(self, farm, name=None):
        self.name, self._client = name or f"b{uuid4().hex}", farm.inside.storage.client
        self.url = f"s3://{self.name}"
        with suppress(self._client.exceptions.BucketAlreadyOwnedByYou):
            self._client.create_bucket(Bucket=self.name)

    def put(self, objects, **headers):
        for key, content in objects.items():
            self._client.put_object(Bucket=self.name, Key=key, Body=content, **headers)

    def get(self, key):
        return self._client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def edit(self, key, content):
        """Change an object and keep its metadata, as a mounted bucket does."""
        metadata = self._client.head_object(Bucket=self.name, Key=key)["Metadata"]
        self.put({key: content}, Metadata=metadata)

    def delete(self, key):
        self._client.delete_object(Bucket=self.name, Key=key)

    def remove(self):
        for each in self._client.list_objects_v2(Bucket=self.name).get("Contents", ()):
            self.delete(each["Key"])
        self._client.delete_bucket(Bucket=self.name)

    def keys(self, prefix=""):
        """The keys below a prefix, but for the manifests."""
        pages = self._client.get_paginator("list_objects_v2")
        return {
            each["Key"].removeprefix(prefix)
            for page in pages.paginate(Bucket=self.name, Prefix=prefix)
            for each in page.get("Contents", ())
            if "manifest-batch_" not in each["Key"]
        }

    def manifest(self, batch):
        lines = self.get(batch["manifest"].removeprefix(f"{self.url}/")).splitlines()
        return {item["key"]: item for item in map(json.loads, lines)}


def start_batch(http, **fields):
    response = http.post("/v1/batches", json=fields)
    assert response.status_code == 202, response.text
    return response.json()


def reload_batch(http, batch, **parameters):
    return http.get(f"/v1/batches/{batch['id']}", params=parameters).json()


def wait_for_batch(http, batch):
    ended = reload_batch(http, batch, wait=PATIENCE_SECONDS - 10)
    assert ended["ended_at"], ended
    return ended


def counts(batch):
    return {status: n for status, n in batch["counts"].items() if n and status != "total"}
