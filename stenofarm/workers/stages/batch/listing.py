"""Lists a batch's source a page at a time, and keeps the objects that may be recordings."""

from posixpath import splitext

from stenofarm.audio.file_types import MEDIA_SUFFIXES, SIDECAR_SUFFIXES, is_visible
from stenofarm.errors import FarmError
from stenofarm.models import batches, jobs
from stenofarm.models.tables import Batch, Json
from stenofarm.services.buckets import ListedObject
from stenofarm.workers.stages.batch.context import BatchContext

PAGE_OBJECTS = 1000


def list_next_page(context: BatchContext) -> None:
    batch, prefix = context.batch, context.source_prefix
    if name := batch.source.removeprefix(batch.source_folder):
        found, has_more = list(filter(None, [context.source.find(prefix + name)])), False
    else:
        found, has_more = context.source.list_page(prefix, batch.listed_through or "", PAGE_OBJECTS)
    below = (each._replace(key=each.key.removeprefix(prefix)) for each in found)
    items = [_columns(each) for each in below if name or _may_be_recording(batch, each)]
    with context.fenced() as session:
        jobs.start(session, batch.id)
        if not (items or has_more or batch.counts):
            message = f"{batch.source} holds no audio or video. Check the prefix."
            raise FarmError("no_recording", message)
        batches.add_items(session, context.batch, items)
        context.batch.listed_through = _storable(found[-1].key) if has_more else None


def _may_be_recording(batch: Batch, found: ListedObject) -> bool:
    """Rule out folder markers, hidden files, sidecars, and an output folder inside the source.

    Every output has a sidecar's suffix, so none is read even where the two folders are one.
    """
    suffix, url = splitext(found.key)[1].lower(), batch.source + found.key
    is_output = url.startswith(batch.output) and not batch.source.startswith(batch.output)
    if is_output or suffix in SIDECAR_SUFFIXES or url.endswith("/"):
        return False
    # These two hide nothing. A key with `..` is to be reported.
    is_shown = all(is_visible(part) or part in (".", "..") for part in found.key.split("/"))
    return is_shown and (found.size > 0 or suffix in MEDIA_SUFFIXES)


def _columns(found: ListedObject) -> Json:
    stem, suffix = splitext(key := _storable(found.key))
    known = stem if suffix.lower() in MEDIA_SUFFIXES else None
    return {"key": key, "stem": known, "size": found.size, "etag": found.etag}


def _storable(key: str) -> str:
    """Replace NUL, which PostgreSQL cannot store, by the character that sorts next."""
    return key.replace("\0", "\x01")
