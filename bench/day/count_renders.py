"""Subscribers for the Zopes of the `day` and `intranet` sections, which log what is rendered."""

from pathlib import Path
from typing import Any

from App.config import getConfiguration


def log_render(event: Any) -> None:
    """Logs the target of each GET that was rendered."""
    if event.request.method == "GET" and _is_rendered(event.request.response):
        _log(_target(event.request))


def log_request(event: Any) -> None:
    """Logs every request, as a `page` that was rendered or as some `other` answer."""
    request, response = event.request, event.request.response
    is_html = (response.getHeader("Content-Type") or "").startswith("text/html")
    is_page = is_html and response.getStatus() == 200 and _is_rendered(response)
    _log(f"{'page' if is_page else 'other'} {response.getStatus()} {_target(request)}")


def _is_rendered(response: Any) -> bool:
    return response.getStatus() != 304 and not response.getHeader("X-RAMCache")


def _target(request: Any) -> str:
    path: str = request["PATH_INFO"].rpartition("VirtualHostRoot")[2]
    query = request.get("QUERY_STRING")
    return f"{path}?{query}" if query else path


def _log(line: str) -> None:
    with (Path(getConfiguration().instancehome).parent / "renders.log").open("a") as log:
        log.write(f"{line}\n")
