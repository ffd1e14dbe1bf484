"""The `insitu-sr` command. Each command imports what it needs, so that the others start quickly."""

import gc
import os
import signal
import sys
import time
import traceback
from typing import Annotated

import typer

from insitu_sr import __version__
from insitu_sr.cli import analysis_commands, model_commands, paraview_command, run_commands, verify_command
from insitu_sr.cli.command import StrictCommand
from insitu_sr.parallel.communicator import get_communicator

_SIGNAL_STATUS = 128  # The exit status after a signal is this plus the signal's number.
_ABORT_DELAY_SECONDS = 5

app = typer.Typer(
    help="Compress simulation output in situ, to the quality that you state, and reconstruct it later.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
# Typer names each command after its function, and builds its help from the annotations and the docstring.
for command in (
    run_commands.demo,
    run_commands.reduce,
    run_commands.info,
    verify_command.verify,
    run_commands.plugin,
    model_commands.train,
    model_commands.reconstruct,
    model_commands.export,
    model_commands.upscale,
    analysis_commands.evaluate,
    analysis_commands.advise,
    analysis_commands.render,
    paraview_command.paraview,
):
    app.command(cls=StrictCommand)(command)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"insitu-sr {__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    """Run the command in `sys.argv`. An expected error becomes a one-line message, and any error aborts all ranks."""
    signal.signal(
        signal.SIGTERM, lambda number, _: sys.exit(_SIGNAL_STATUS + number)
    )  # so that temporary files are removed
    # HDF5 fails where flock is unsupported. Outputs are private until complete, and inputs go through lock_input.
    os.environ.setdefault("HDF5_USE_FILE_LOCKING", "FALSE")
    gc.set_threshold(50_000)  # the collector would slow the import of torch
    try:
        app(prog_name="insitu-sr")
    except (OSError, TypeError, ValueError, MemoryError) as error:
        message = f"insitu-sr: {str(error) or type(error).__name__}"
        _abort_ranks(message)
        sys.exit(message)
    except Exception:
        _abort_ranks(traceback.format_exc())
        raise
    except SystemExit as exit_request:
        if isinstance(exit_request.code, int) and exit_request.code > _SIGNAL_STATUS:
            name = signal.Signals(exit_request.code - _SIGNAL_STATUS).name
            _abort_ranks(f"insitu-sr: rank {get_communicator().rank} was interrupted by {name}", exit_request.code)
        raise


def _abort_ranks(message: str, status: int = 1) -> None:
    """Under MPI, print `message` and end all ranks with `status`.

    Most errors reach rank 0 too, so the others leave it time to remove its temporary files and to report once.
    """
    communicator = get_communicator()
    if communicator.size > 1:
        for number in signal.SIGINT, signal.SIGTERM:
            signal.signal(number, signal.SIG_DFL)
        if communicator.rank:
            time.sleep(_ABORT_DELAY_SECONDS)
        print(message, file=sys.stderr, flush=True)
        communicator.abort(status)
