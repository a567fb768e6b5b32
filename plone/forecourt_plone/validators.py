"""Corrections to Plone's own caching, so that it answers 304 only for what has not changed.

Its ETags and its page cache notice the catalog's changes, but no setting's or date's. Its
`Last-Modified` notices an edit of an item, but not a change to the bytes of the item's file.
"""

from collections.abc import Iterator
from datetime import datetime, timezone
from typing import Any

from Acquisition import aq_base
from zope.component.hooks import getSite
from zope.globalrequest import getRequest

from . import active_requests, dates, kinds
from .dependencies import recording


def install() -> None:
    """Patches the validators of `plone.app.caching`, and turns its page cache off."""
    try:
        from plone.app.caching.operations import utils
    except ImportError:
        return
    plones_etag, plones_last_modified = utils.getETag, utils.getLastModified

    def etag(published: Any, request: Any, *args: Any, **options: Any) -> str | None:
        if (active := active_requests.current()) and active.session:
            # It would name the user, and the page may be shared.
            return None
        tag = plones_etag(published, request, *args, **options)
        connection = request["PARENTS"][-1]._p_jar
        passed = tag and recording.unrecorded(dates.last_passed, getSite())
        return tag and f"{tag}|{connection._normal_storage._start.hex()}|{passed}"

    def last_modified(*args: Any, **options: Any) -> datetime | None:
        edited: datetime | None = plones_last_modified(*args, **options)
        return edited and max([edited, *_times_of_files()])

    utils.getETag = etag
    utils.getLastModified = last_modified
    utils.getRAMCache = lambda *_, **__: None


def _times_of_files() -> Iterator[datetime]:
    """When the files and images of the requested item were last written."""
    from plone.namedfile.file import NamedBlobFile

    request = getRequest()
    parents = () if request is None else request.get("PARENTS", ())
    item = aq_base(next(filter(kinds.is_item, parents), None))
    if item is None:
        return
    item._p_activate()
    for file in [value for value in vars(item).values() if isinstance(value, NamedBlobFile)]:
        for part in (file, file._blob):
            if part._p_mtime:
                yield datetime.fromtimestamp(part._p_mtime, timezone.utc)
