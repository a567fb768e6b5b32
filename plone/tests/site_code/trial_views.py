"""Views that misbehave on purpose. The tests' instances load them through `etc/site.zcml`."""

import logging
import os
import socket
import sys
import time

import transaction
from persistent.mapping import PersistentMapping
from plone.app.event.portlets import portlet_events
from plone.app.portlets.portlets import news
from plone.memoize import ram
from plone.protect.interfaces import IDisableCSRFProtection
from plone.resource.interfaces import IResourceDirectory
from Products.Five import BrowserView
from ZODB.POSException import ConflictError
from zope.annotation.interfaces import IAnnotations
from zope.component import getUtility
from zope.interface import alsoProvides

from forecourt_plone import databases
from plone import api


@ram.cache(lambda *_: "always the same")
def _notice(context):
    """Reads the page that it is made for as well, as most pieces do."""
    notice = api.portal.get().get("notice")
    return f"{context.portal_type[:0]}{notice.title if notice else 'none'}."


class Trial(BrowserView):
    def __call__(self):
        alsoProvides(self.request, IDisableCSRFProtection)
        return getattr(self, self.request.form["do"])() or "done"

    def wait_for_test(self):
        with socket.create_connection(("127.0.0.1", int(self.request.form["port"]))) as line:
            line.recv(1)

    def wait_then_load(self):
        self.wait_for_test()
        self.context._p_jar.db().storage.history(self.context._p_oid)

    def wait_then_swallow(self):
        try:
            self.wait_then_load()
        except Exception:
            return "half a page"

    def skip_ahead(self):
        """Sets this worker's clock forward."""
        seconds, real = int(self.request.form["seconds"]), time.time
        time.time = sys.modules["DateTime.DateTime"].time = lambda: real() + seconds

    def rest_soon(self):
        databases.IDLE_TIMEOUT = 0

    def conflict(self):
        self.request.retry_max_count = 1
        raise ConflictError

    def miss_a_key(self):
        raise KeyError("missing")

    def conflict_once(self):
        if not self.request.retry_count:
            raise ConflictError

    def commit_then_fail(self):
        self.context.title = "Committed on the way"
        transaction.commit()
        logging.getLogger("trial").error("Failing for %s", self.request["QUERY_STRING"])
        raise ValueError

    def abort(self):
        self.context.title = "Never committed"
        raise ValueError

    def count_view(self):
        self.context.views = getattr(self.context, "views", 0) + 1

    def count_view_in_annotation(self):
        counts = IAnnotations(self.context).setdefault("trial.views", PersistentMapping())
        counts["all"] = counts.get("all", 0) + 1

    def annotate(self):
        notes = IAnnotations(self.context).setdefault("trial.notes", PersistentMapping())
        notes["text"] = self.request.form["text"]

    def reorder(self):
        delta = {"top": -1000, "bottom": 1000}.get(delta := self.request.form["delta"], delta)
        self.context.moveObjectsByDelta([self.request.form["name"]], int(delta))

    def annotate_forgotten(self):
        """Leaves nothing in memory that says whose annotation it is."""
        notes = IAnnotations(self.context)["trial.notes"]
        self.context._p_jar.cacheMinimize()
        notes["text"] = "forgotten"

    def show_notes(self):
        return repr(dict(IAnnotations(self.context).get("trial.notes", {})))

    def show_notes_after_a_cached_piece(self):
        notes = IAnnotations(self.context)["trial.notes"]
        _notice(self.context)
        return notes["text"]

    def set_ordering(self):
        self.context.setOrdering(self.request.form["name"])

    def show_children(self):
        return repr(list(self.context.objectIds()))

    def show_keywords(self):
        return repr(self.context.portal_catalog.uniqueValuesFor("Subject"))

    def show_raw_index(self):
        return repr(list(self.context.portal_catalog.Indexes["sortable_title"]._index))

    def show_referrers(self):
        found = api.relation.get(target=self.context, relationship="relatedItems")
        return repr(sorted(relation.from_object.title for relation in found))

    def show_notice(self):
        return _notice(self.context)

    def show_after_unloading(self):
        item = self.context.unrestrictedTraverse(self.request.form["path"])
        title = item.title
        item._p_jar.cacheMinimize()
        return title

    def show_after_overflowing(self):
        title = self.context.title
        self.context._p_jar._cache.minimize()
        return title

    def show_counter(self):
        return f"{self.context.portal_catalog.getCounter()}"

    def toggle_portlet(self):
        kind = {"news": news, "events": portlet_events}[self.request.form["kind"]]
        column = self.context.restrictedTraverse("++contextportlets++plone.rightcolumn")
        if self.request.form["kind"] in column:
            del column[self.request.form["kind"]]
        else:
            column[self.request.form["kind"]] = kind.Assignment(count=2)

    def set_title(self):
        self.context.title = self.request.form["text"]

    def share(self):
        self.context.manage_setLocalRoles(self.request.form["text"], ["Reader"])

    def hand_over(self):
        name = self.request.form["name"]
        self.context.plone_utils.changeOwnershipOf(self.context, name)
        self.context.setCreators([name])
        self.context.reindexObject()

    def set_preferences(self):
        member = api.user.get(self.request.form["name"])
        member.setMemberProperties(
            {name: self.request.form[name] for name in ("language", "timezone")}
        )

    def replace_bytes(self):
        with self.context.file._blob.open("w") as blob:
            blob.write(self.request.form["text"].encode())

    def replace_bytes_of_forgotten_item(self):
        """Leaves nothing in memory that says whose blob it is."""
        blob = self.context.file._blob
        self.context._p_jar.cacheMinimize()
        with blob.open("w") as file:
            file.write(self.request.form["text"].encode())

    def edit_one_and_replace_bytes_of_another(self):
        self.context[self.request.form["edited"]].title = "Edited"
        self.context[self.request.form["replaced"]].file.data = b"replaced"

    def clear_scales(self):
        IAnnotations(self.context)["plone.scale"].clear()

    def remove_without_events(self):
        self.context._delObject(self.request.form["name"], suppress_events=True)

    def uncatalog(self):
        path = (*self.context.getPhysicalPath(), self.request.form["name"])
        self.context.portal_catalog.uncatalog_object("/".join(path))

    def change_tool(self):
        self.context.portal_workflow.title = self.request.form["text"]

    def show_errors(self):
        return repr(self.context.error_log.getLogEntries())

    def undo(self):
        database = self.context._p_jar.db()
        database.undo(database.undoLog(0, 1)[0]["id"])

    def count_revisions(self):
        return str(len(self.context._p_jar.db().history(self.context._p_oid, 100)))

    def pack(self):
        self.context._p_jar.db().pack()

    def client(self):
        return self.request.getClientAddr()

    def default_page(self):
        self.context.setDefaultPage(self.request.form["name"])

    def allow_comments(self):
        self.context.portal_setup.runAllImportStepsFromProfile("plone.app.discussion:default")
        record = "plone.app.discussion.interfaces.IDiscussionSettings.globally_enabled"
        self.context.portal_registry[record] = True
        self.context.portal_registry[record.replace("globally", "edit_comment")] = True
        self.context.allow_discussion = True

    def install(self):
        self.context.portal_setup.runAllImportStepsFromProfile(self.request.form["profile"])

    def write_theme_file(self):
        resources = getUtility(IResourceDirectory, name="persistent")
        resources.writeFile("theme/trial/style.css", self.request.form["text"].encode())

    def age(self):
        """Makes the site look as an older Plone and an older add-on would have left it."""
        setup = self.context.portal_setup
        current = self.context.portal_migration.getInstanceVersion()
        setup.setLastVersionForProfile("Products.CMFPlone:plone", str(int(current) - 1))
        setup.setLastVersionForProfile("plone.app.caching:with-caching-proxy", "0.1")


def upgrade(setup):
    setup.aq_parent.title = "Upgraded"
    transaction.commit()
    if port := os.environ.get("TRIAL_FAIL_AFTER_GATE"):
        with socket.create_connection(("127.0.0.1", int(port))) as line:
            line.recv(1)
        raise ValueError("this step is broken")
