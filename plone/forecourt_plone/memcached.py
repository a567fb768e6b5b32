"""RelStorage takes its memcached client from a module with a `Client`."""

import memcache

PATIENCE = 0.5
RETRY_AFTER = 30


class Client(memcache.Client):  # type: ignore[misc]
    def __init__(self, servers: list[str]) -> None:
        spelled = [f"inet6:{one}" if one.startswith("[") else one for one in servers]
        super().__init__(spelled, socket_timeout=PATIENCE, dead_retry=RETRY_AFTER)

    def flush_all(self) -> None:
        """A pack asks for this. Others may use the server, and a revision's bytes never change."""
