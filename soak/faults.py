"""The faults that the soak injects. Each also sends the requests that show how the server coped."""

import multiprocessing
import os
import signal
import socket
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from functools import partial

from bench.checks import wait_until
from soak import probes
from soak.checker import MAX_REPLACEMENT_SECONDS, Checker
from soak.probe_origin import FILE_BYTES, file_bytes
from soak.server import Server

PAUSE_SECONDS = 2
PAGES_TO_EVICT = 150
CLOCK_STEP_SECONDS = 2 * 3600
BRIEF_LIFETIME = 2
LARGE_FILES = 3
# The first byte, a part that soon arrives, a part far ahead, and the end
RANGES = ((0, 1), (3_000_001, 3_200_000), (20_000_003, 20_100_000), (FILE_BYTES - 500, FILE_BYTES))
IDLE_PATTERNS = 300
PATTERNS_A_SECOND = 30
MAX_STREAMS = 2000
# Streams that are being opened, or purges that are being sent
AT_ONCE = 20


@dataclass
class Faults:
    server: Server
    checker: Checker

    @property
    def port(self) -> int:
        return self.server.ports.plain

    def inject(self, name: str) -> None:
        self.checker.during = name
        ALL[name](self)
        self.checker.count(f"faults: {name}")

    def kill_worker(self) -> None:
        with self.checker.killing():
            self.server.kill_worker()

    def kill_server(self) -> None:
        with self.checker.killing():
            self.server.kill_server()

    def command(self, verb: str) -> None:
        if (done := self.server.command(verb)).returncode:
            self.checker.fail("failed commands", f"{verb}: {done.stdout} {done.stderr}")

    def fill_disk(self) -> None:
        # With nothing to evict, a server would have no reason to wait for room.
        if not all(probes.read(self.port, probes.new_page()) for _ in range(PAGES_TO_EVICT)):
            self.checker.fail("lost requests", "a miss before the disk was filled")
        time.sleep(PAUSE_SECONDS)
        # In this process, the visitors' threads would add their own work to each time.
        context = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(1, context) as process, self.server.full_disk():
            self.checker.check_full_disk(process.submit(probes.time_misses, self.port).result())

    def kill_on_full_disk(self) -> None:
        with self.server.full_disk():
            time.sleep(PAUSE_SECONDS)
            self.kill_server()
            time.sleep(PAUSE_SECONDS)

    def stop_server(self) -> None:
        pid = self.server.status()["server_pid"]
        with self.checker.killing():
            os.kill(pid, signal.SIGSTOP)
            began = time.monotonic()
            # The signal takes a moment to reach every thread.
            time.sleep(0.5)
            while time.monotonic() - began <= MAX_REPLACEMENT_SECONDS:
                if probes.send(self.port, "GET", probes.new_page(), timeout=1).is_whole:
                    break
                time.sleep(0.05)
            else:
                # The rest of the run needs a server.
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            self.checker.check_replacement(time.monotonic() - began)

    def step_clock(self) -> None:
        """Sets the clock back and restores it, and then sets it forward and restores it."""
        for offset in (-CLOCK_STEP_SECONDS, 0, CLOCK_STEP_SECONDS, 0):
            brief, purged = probes.new_page(BRIEF_LIFETIME), probes.new_page()
            probes.read(self.port, purged)
            purged_at = self._purge("PURGE", purged, {"Fastly-Soft-Purge": "1"})
            probes.read(self.port, brief)
            stored_at = time.monotonic()
            self._set_clock(offset)
            time.sleep(max(0, stored_at + BRIEF_LIFETIME + 1.5 - time.monotonic()))
            for page, since in (brief, stored_at), (purged, purged_at):
                made = probes.read(self.port, page)
                self.checker.check_renewed("pages kept fresh by a clock step", page, made, since)

    def _set_clock(self, offset: int) -> None:
        def has_stepped() -> bool:
            # This answer is the server's own, so it is dated by the server's clock.
            date = probes.send(self.port, "GET", "/probe/date").headers.get("date")
            shown = parsedate_to_datetime(date).timestamp() if date else 0
            return abs(shown - time.time() - offset) < 60

        self.server.set_clock(offset)
        wait_until(has_stepped, "the server's clock has not stepped (is it linked statically?)")

    def download_ranges(self) -> None:
        def download(path: str) -> None:
            for start, end in RANGES:
                reply = probes.send(self.port, "GET", path, {"Range": f"bytes={start}-{end - 1}"})
                self.checker.check_range(
                    f"{path} from {start}", file_bytes(path, start, end), reply
                )

        files = [f"/probe/file/{uuid.uuid4().hex}" for _ in range(LARGE_FILES)]
        with probes.popular_pages(self.port) as lost, ThreadPoolExecutor(LARGE_FILES) as threads:
            list(threads.map(download, files))
            # The server may still be fetching the rest of the files.
            time.sleep(PAUSE_SECONDS)
        self.checker.check_kept("large files", len(lost), probes.POPULAR_PAGES)

    def purge_patterns(self) -> None:
        matching = probes.new_page()
        # While a fetch is in flight, no purge can be retired, so the patterns pile up.
        # The fetch goes on after its client has left.
        slow = f"/probe/slow/{uuid.uuid4().hex}"
        with probes.popular_pages(self.port) as lost, ThreadPoolExecutor(AT_ONCE) as threads:
            threads.submit(probes.send, self.port, "GET", slow, timeout=PAUSE_SECONDS)
            purges = []
            for number in range(IDLE_PATTERNS):
                purges.append(threads.submit(self._purge, "BAN", f"/(none|nothing)/.*-{number}$"))
                time.sleep(1 / PATTERNS_A_SECOND)
            wait(purges)
            probes.read(self.port, matching)
            purged_at = self._purge("BAN", f"/(probe|none)/.*{matching[-12:]}$")
            made = probes.read(self.port, matching)
            self.checker.check_renewed("purged pages", matching, made, purged_at)
        self.checker.check_kept("patterns that match nothing", len(lost), probes.POPULAR_PAGES)

    def _purge(self, method: str, path: str, headers: dict[str, str] | None = None) -> float:
        """Sends a purge, and returns the time at which it was sent."""
        sent = time.monotonic()
        reply = probes.send(self.port, method, path, headers)
        if reply.headers[":status"] != "200":
            self.checker.fail("refused purges", f"{method} {path} {reply.headers}")
        return sent

    def open_streams(self, kind: str) -> None:
        with ExitStack() as stack, ThreadPoolExecutor(AT_ONCE) as threads:
            streams: list[socket.socket] = []
            while len(streams) < MAX_STREAMS:
                tries = threads.map(partial(probes.open_stream, self.port), [kind] * AT_ONCE)
                opened = [stack.enter_context(stream) for stream in tries if stream]
                streams += opened
                if len(opened) < AT_ONCE:
                    break
            time.sleep(PAUSE_SECONDS)
            misses = [probes.read(self.port, probes.new_page()) for _ in range(20)]
            still_open = sum(map(probes.is_open, streams))
            self.checker.check_streams(kind, len(streams), still_open, misses.count(None))


# The faults that do not replace the server process.
KEEP_SERVER: dict[str, Callable[[Faults], None]] = {
    "killed-worker": Faults.kill_worker,
    "reload": partial(Faults.command, verb="reload"),
    "full-disk": Faults.fill_disk,
    "restart": partial(Faults.command, verb="restart"),
    "clock-step": Faults.step_clock,
    "large-ranges": Faults.download_ranges,
    "pattern-purges": Faults.purge_patterns,
    "quiet-websockets": partial(Faults.open_streams, kind="WebSockets"),
    "quiet-event-streams": partial(Faults.open_streams, kind="event streams"),
}
ALL: dict[str, Callable[[Faults], None]] = {
    **KEEP_SERVER,
    "killed-server": Faults.kill_server,
    "upgrade": partial(Faults.command, verb="upgrade"),
    "killed-server-on-full-disk": Faults.kill_on_full_disk,
    "stopped-server": Faults.stop_server,
}
