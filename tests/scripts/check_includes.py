"""Fails if a file in csrc/ includes a header of a later stage of the pipeline."""

import re
import sys
from pathlib import Path

# A directory may include headers of its own and of those before it.
LAYERS = ("include", "core", "kernels", "entropy", "format", "codec", "writer", "bindings")
INCLUDE = re.compile(r'\s*#\s*include\s*(?:"(?P<quoted>[^"/]+)/|<(?P<bracketed>[^>/]+)/)')


def find_violations(source_directory):
    """Yield a message for each include in `source_directory` that does not follow LAYERS."""
    for path in sorted(source_directory.rglob("*")):
        if not path.is_file():
            continue
        layer = path.relative_to(source_directory).parts[0]
        if layer not in LAYERS:
            yield f"{path}: it is in none of the directories {', '.join(LAYERS)}"
            continue
        allowed_layers = LAYERS[: LAYERS.index(layer) + 1]
        for line_number, line in enumerate(path.read_text().splitlines(), 1):
            match = INCLUDE.match(line)
            is_project_header = match and (match["quoted"] or match["bracketed"] in LAYERS)
            if is_project_header and (match["quoted"] or match["bracketed"]) not in allowed_layers:
                yield f"{path}:{line_number}: {layer}/ may include only {', '.join(allowed_layers)}: {line.strip()}"


if __name__ == "__main__":
    sys.exit("\n".join(find_violations(Path(sys.argv[1]))) or 0)
