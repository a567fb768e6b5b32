"""An add-on's views and viewlets, most of which show something about the visitor."""

import json
import uuid

from plone.app.layout.viewlets.common import ViewletBase
from plone.app.portlets.portlets import navigation
from plone.keyring.interfaces import IKeyManager
from plone.protect.authenticator import createToken
from trial_views import Trial
from zope.component import getUtility
from zope.interface import Interface, alsoProvides, noLongerProvides

from forecourt_plone.api import keep_viewlet
from forecourt_plone.dependencies.patching import around
from plone import api

menus = []


@around(navigation.Renderer, "render")
def _count_menu(render, renderer):
    menus.append(None)
    return render(renderer)


class IWithViewlets(Interface):
    """Marks the items whose pages have this add-on's viewlets and colophon."""


class People(Trial):
    def __call__(self):
        self.request.response.setHeader("Content-Type", "text/plain; charset=utf-8")
        return super().__call__()

    def show_email(self):
        return f"Mail: {api.user.get_current().getProperty('email')}"

    def show_own_items(self):
        found = api.content.find(Creator=api.user.get_current().id, sort_on="sortable_title")
        return repr([brain.getPath() for brain in found])

    def show_whether_creator(self):
        return repr(self.context.Creator() == api.user.get_current().getUserName())

    def show_initial(self):
        return f"Initial: {api.user.get_current().getProperty('fullname')[:1]}"

    def show_greeting(self):
        self.request.response.setHeader("Content-Type", "application/json")
        return json.dumps({"hello": api.user.get_current().getProperty("fullname")})

    def show_signed_token(self):
        return f"Signed: {createToken('more')}"

    def show_credentials(self):
        return repr((self.request.cookies.get("__ac"), self.request._auth))

    def show_header(self):
        return f"Header: {self.request.getHeader(self.request.form['name'])}"

    def show_cookies(self):
        return repr(sorted(self.request.cookies))

    def show_roles(self):
        return repr(sorted(api.user.get_roles(obj=self.context)))

    def show_short_token(self):
        return self.context.acl_users.jwt_auth.create_token(api.user.get_current().id, timeout=120)

    def note_visit(self):
        self.context.visits = [*getattr(self.context, "visits", []), api.user.get_current().id]

    def show_visits(self):
        return repr(self.context.visits)

    def use_own_key_rings(self):
        self.context.acl_users.session.per_user_keyring = True

    def count_menus(self):
        return str(len(menus))

    def rotate_keys(self):
        getUtility(IKeyManager).rotate("_forms")

    def give_viewlets(self):
        alsoProvides(self.context, IWithViewlets)

    def take_viewlets(self):
        noLongerProvides(self.context, IWithViewlets)


@keep_viewlet()
class Notice(ViewletBase):
    def render(self):
        notice = self.context.get("trial-notice")
        return f"<p>Notice {notice.title if notice else 'none'} {uuid.uuid4().hex}.</p>"


@keep_viewlet(key=lambda viewlet: viewlet.context.portal_type)
class Kind(ViewletBase):
    def render(self):
        return f"<p>Kind {self.context.portal_type} {uuid.uuid4().hex}.</p>"


@keep_viewlet()
class Mail(ViewletBase):
    def render(self):
        user = api.user.get_current()
        return f"<p>Write to {user.getProperty('email', 'nobody')}.</p>"
