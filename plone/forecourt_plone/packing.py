"""The `pack` command, which drops old revisions from storages in ZEO or in PostgreSQL."""

from contextlib import ExitStack, closing

from . import drivers, zeo
from .console import Outcome, megabytes, say
from .instance import Instance
from .storage import blocking_packs, pack_time


def pack(instance: Instance, sites: list[str], days: float) -> Outcome:
    """Packs the storages of these sites, and keeps `days` of history."""
    manifest = instance.read()
    names = manifest.storages_of(sites)
    packed, lines = [], []
    with ExitStack() as stack:
        if not all(map(manifest.database_of, names)):
            stack.enter_context(zeo.running(instance))
        for name in names:
            say(f"Packing {name}")
            before, after = _pack(instance, manifest.storages[name].folder, days)
            packed.append({"storage": name, "before": before, "after": after})
            lines.append(f"Packed {name} from {megabytes(before)} to {megabytes(after)}.")
    return Outcome({"packed": packed}, lines)


def _pack(instance: Instance, folder: str, days: float) -> tuple[int, int]:
    if database := instance.read().databases.get(folder):
        drivers.require()
        from . import pg_storage

        return pg_storage.pack(database, instance.storages / folder, days)
    with blocking_packs(instance.storages / folder) as data:
        before = data.stat().st_size
    with closing(zeo.Client(instance, folder, 30)) as client:
        client.pack(pack_time(client, days), wait=True)
    return before, data.stat().st_size
