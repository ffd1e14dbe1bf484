"""Argument parsing that all commands share."""

import copy
from typing import Any

from typer.core import TyperCommand, TyperOption


class StrictCommand(TyperCommand):
    """Rejects a single-valued option that is given with different values, of which only the last would apply."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Parse the command line `args` into the context `ctx`."""
        collector = copy.copy(self)
        collector.params = [copy.copy(parameter) for parameter in self.params]
        options = [p for p in collector.params if isinstance(p, TyperOption) and not (p.multiple or p.is_flag)]
        for option in options:
            option.multiple = True
        values_by_name = collector.make_parser(ctx).parse_args(list(args))[0]
        for option in options:
            values = list(dict.fromkeys(values_by_name.get(option.name or "") or ()))
            if len(values) > 1:
                ctx.fail(
                    f"{option.opts[0]} takes one value for the whole command, but got {' and '.join(map(repr, values))}"
                )
        return super().parse_args(ctx, args)
