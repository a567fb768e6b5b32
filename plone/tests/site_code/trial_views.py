"""Views that misbehave on purpose. The tests' instances load them through `etc/site.zcml`."""

import logging
import os
import socket
import sys
import time

import transaction
from persistent.mapping import PersistentMapping
from plone.protect.interfaces import IDisableCSRFProtection
from plone.resource.interfaces import IResourceDirectory
from Products.Five import BrowserView
from ZODB.POSException import ConflictError
from zope.annotation.interfaces import IAnnotations
from zope.component import getUtility
from zope.interface import alsoProvides

from forecourt_plone import databases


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

    def set_title(self):
        self.context.title = self.request.form["text"]

    def share(self):
        self.context.manage_setLocalRoles(self.request.form["text"], ["Reader"])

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
        self.context.allow_discussion = True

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
