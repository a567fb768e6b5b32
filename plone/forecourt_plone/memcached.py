"""The memcached client for RelStorage, which loads it by this module's name."""

import memcache

TIMEOUT = 0.5
RETRY_AFTER = 30


class Client(memcache.Client):  # type: ignore[misc]
    def __init__(self, servers: list[str]) -> None:
        spelled = [f"inet6:{one}" if one.startswith("[") else one for one in servers]
        super().__init__(spelled, socket_timeout=TIMEOUT, dead_retry=RETRY_AFTER)

    def flush_all(self) -> None:
        """Ignores a pack's flush. Others may use the server, and revisions never change."""
