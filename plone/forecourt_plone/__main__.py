import sys
from pathlib import Path

if sys.version_info < (3, 10):  # noqa: UP036
    sys.exit("error: Plone 6.2 needs Python 3.10 or newer, and this is " + sys.version.split()[0])

# `python -m` searches the current folder first, where `plone/` would join Plone's own namespace.
if sys.path and Path(sys.path[0]) == Path.cwd() != Path(__file__).resolve().parent.parent:
    del sys.path[0]

from .cli import main

sys.exit(main(sys.argv[1:]))
