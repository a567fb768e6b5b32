"""A subscriber in every Zope of the `day` section, which logs each page that is rendered."""

from pathlib import Path
from typing import Any

from App.config import getConfiguration


def log_render(event: Any) -> None:
    request, response = event.request, event.request.response
    is_rendered = response.getStatus() != 304 and not response.getHeader("X-RAMCache")
    if request.method == "GET" and is_rendered:
        path = request["PATH_INFO"].rpartition("VirtualHostRoot")[2]
        query = request.get("QUERY_STRING")
        with (Path(getConfiguration().instancehome).parent / "renders.log").open("a") as log:
            log.write(f"{path}?{query}\n" if query else f"{path}\n")
