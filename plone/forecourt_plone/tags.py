"""The surrogate keys with which responses are tagged and purged."""

from dataclasses import dataclass
from hashlib import blake2b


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
        return self._tag("site", "")

    @property
    def absent(self) -> str:
        """The tag on redirects and errors, which a change anywhere can turn into a page."""
        return self._tag("absent", "")

    @property
    def listing(self) -> str:
        """The tag on pages in which a folder or a collection shows other items."""
        return self._tag("listing", "")

    def item(self, oid: bytes) -> str:
        """The tag on an item and all that lies under it, by whatever alias it was reached."""
        return self._tag("item", oid.hex())

    def path(self, segments: tuple[str, ...]) -> str:
        """The tag on requests at or under a path, which acquisition may have answered."""
        return self._tag("path", "/".join(segments))

    def _tag(self, kind: str, name: str) -> str:
        text = f"{self.storage}\0{name}".encode(errors="backslashreplace")
        return f"p{self.instance}-{kind[0]}{blake2b(text, digest_size=7).hexdigest()}"
