"""The surrogate keys with which responses are tagged and purged."""

from base64 import urlsafe_b64encode
from dataclasses import dataclass
from functools import lru_cache
from hashlib import blake2b

# The version of what facts mean. Pages that were tagged under another one must be purged by every
# commit, as `Tags.older_pages` does for those of version 0.1.
VOCABULARY = 1
# Two facts that share a tag cost a needless purge, and never a lost one. So 36 bits are enough.
TAG_LENGTH = 6


def whole_instance(instance: str) -> str:
    """The tag on every response of an instance."""
    return f"p{instance}"


def unknown_site(instance: str) -> str:
    """The tag on the answer for a site that does not exist, or not yet."""
    return f"p{instance}-unknown"


@dataclass(frozen=True)
class Tags:
    """The tags of one storage. They are digests, so any name is safe in a header."""

    instance: str
    storage: str

    @property
    def site(self) -> str:
        """The tag on every response from this storage."""
        return self._named("s", "")

    @property
    def older_commits(self) -> str:
        """A tag that each commit in a worker of version 0.1 purges. Every page carries it, since
        such workers go on running for a while during an upgrade."""
        return self._named("a", "")

    @property
    def of_every_page(self) -> list[str]:
        return [self.site, self.older_commits, whole_instance(self.instance)]

    def older_pages(self, root: bytes) -> str:
        """A tag that every page from a worker of version 0.1 carries. Every commit purges it.

        `root` is the OID of Zope's root object.
        """
        return self._named("i", root.hex())

    def of(self, fact: tuple[object, ...]) -> str:
        """The tag for one of the `dependencies.facts`."""
        return _digest(self.instance, self.storage, fact)

    def _named(self, kind: str, name: str) -> str:
        text = f"{self.storage}\0{name}".encode(errors="backslashreplace")
        return f"p{self.instance}-{kind}{blake2b(text, digest_size=7).hexdigest()}"


@lru_cache(maxsize=2048)
def _digest(*names: object) -> str:
    digest = blake2b(ascii((VOCABULARY, names)).encode(), digest_size=6).digest()
    return urlsafe_b64encode(digest).decode()[:TAG_LENGTH]
