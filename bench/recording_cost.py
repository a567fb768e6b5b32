"""Renders Plone pages with and without recording what they read, and prints the CPU of each.

It runs under the instance's Python, with the instance's folder and the number of rounds as its
arguments. Both kinds of render take turns in one process, since two processes differ too much.
"""

import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from forecourt_plone import environment
from forecourt_plone.instance import Instance

PAGES = ("/", "/news", "/++api++/")
CACHED_OBJECTS = 30_000
ABSENT = object()

# A class, the name of an attribute, and its values without and with the patch.
Patch = tuple[type, str, object, object]


def classes(root: type = object) -> Iterator[type]:
    subclasses: list[type] = type.__subclasses__(root)
    for kind in subclasses:
        yield kind
        yield from classes(kind)


def patches_of(patch: Callable[[], None]) -> list[Patch]:
    before = {kind: dict(vars(kind)) for kind in set(classes())}
    patch()
    return [
        (kind, name, old.get(name, ABSENT), new)
        for kind, old in before.items()
        for name, new in vars(kind).items()
        if old.get(name, ABSENT) is not new
    ]


def fill_cache(database: Any) -> int:
    """Puts objects into the one connection's cache until it is full, and says how many it has."""
    from persistent.mapping import PersistentMapping

    connection = database.open()
    for number in range(CACHED_OBJECTS):
        filler = PersistentMapping()
        filler._p_jar, filler._p_oid = connection, (2**62 + number).to_bytes(8, "big")
        connection._cache[filler._p_oid] = filler
    connection.close()
    return int(connection._cache.cache_non_ghost_count)


def render(publisher: Any, page: str) -> float:
    from forecourt_plone.worker import anonymous_request

    environ = anonymous_request("Plone", page.removeprefix("/"))
    start = time.thread_time()
    if (code := publisher.respond(environ).code) != 200:
        sys.exit(f"{page} gave {code}")
    return time.thread_time() - start


def main(folder: str, rounds: str) -> None:
    instance = Instance(Path(folder))
    environment.enter(instance, sys.argv)
    from forecourt_plone import dependencies, worker
    from forecourt_plone.dependencies import recording

    patches: list[Patch] = []
    watch = dependencies.watch
    dependencies.watch = lambda: patches.extend(patches_of(watch))
    publisher = worker.load(instance)
    patches.append((recording, "recorded", nullcontext, recording.recorded))  # type: ignore[arg-type]
    with publisher.databases.using("Plone") as database:
        objects = fill_cache(database)
    seconds: dict[str, list[list[float]]] = {page: [[], []] for page in PAGES}
    for number in range(int(rounds)):
        for is_recorded in (False, True) if number % 2 else (True, False):
            for holder, name, *values in patches:
                if (value := values[is_recorded]) is ABSENT:
                    if name in vars(holder):
                        delattr(holder, name)
                else:
                    setattr(holder, name, value)
            for page in PAGES:
                # Changing a class slows the render after it, so that one is not counted.
                render(publisher, page)
                seconds[page][is_recorded].append(render(publisher, page))
    print(json.dumps({"objects": objects, "seconds": seconds}))


if __name__ == "__main__":
    main(*sys.argv[1:])
