"""The command that installs the ParaView plugin, and serves runs to it."""

import hashlib
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

# ParaView sets these for its own Python, so the server gets the values that they had when the plugin was written.
_ENVIRONMENT_NAMES = ("PYTHONHOME", "PYTHONPATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")
_SETTINGS_LINE = 'SERVER_SETTINGS: dict[str, Any] = {"command": ["insitu-sr"], "environment": {}}'


def paraview(
    path: Annotated[bool, typer.Option("--path", help="Write the plugin to the cache, and print its path.")] = False,
    serve: Annotated[bool, typer.Option("--serve", hidden=True)] = False,
) -> None:
    """Print the path of the plugin that opens runs in ParaView. Load it with Tools > Manage Plugins > Load New.

    Example: insitu-sr paraview --path
    """
    if serve:
        from insitu_sr.workflows.paraview_server import serve_requests

        with os.fdopen(os.dup(sys.stdout.fileno()), "wb") as responses:
            os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # so that no library's output corrupts a response
            serve_requests(sys.stdin.buffer, responses)
    elif path:
        print(_write_plugin())
    else:
        raise ValueError("pass --path to print the path of the ParaView plugin")


def _write_plugin() -> Path:
    """Write a copy of the plugin that starts this installation's Python, and return its path."""
    from insitu_sr.core.filesystem import atomic_output
    from insitu_sr.storage.result_cache import get_cache_directory

    settings = {
        "command": [sys.executable, "-P", "-m", "insitu_sr"],
        "environment": {name: os.environ.get(name) for name in _ENVIRONMENT_NAMES},
    }
    source = Path(__file__).with_name("paraview_plugin.py").read_text()
    installation_id = hashlib.sha256(os.fsencode(sys.executable)).hexdigest()[:12]
    plugin_path = get_cache_directory().absolute() / "paraview" / installation_id / "insitu_sr_reader.py"
    plugin_path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_output(plugin_path, force=True) as temporary_path:
        temporary_path.write_text(source.replace(_SETTINGS_LINE, f"SERVER_SETTINGS = {settings!a}"))
    return plugin_path
