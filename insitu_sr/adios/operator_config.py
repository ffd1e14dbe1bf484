"""The location of the ADIOS2 operator plugin, and the configuration files that select it."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from xml.etree import ElementTree

from insitu_sr import _core
from insitu_sr.core.options import Options

type OptionMap = dict[str, str]

PLUGIN_DIRECTORY = Path(_core.__file__).parent  # The package root, which holds both compiled libraries.
PLUGIN_LIBRARY = PLUGIN_DIRECTORY / "libinsitu_sr_plugin.so"
PLUGIN_PARAMETERS = {"PluginName": "insitu_sr", "PluginLibrary": "insitu_sr_plugin"}

# By default, BP5 pads each step to 4,096 bytes, which often exceeds the size of a reduced step.
_ENGINE_PARAMETERS = _core.get_compact_bp5_parameters()


def make_option_map(options: Options) -> OptionMap:
    """Return `options` as parameters of the plugin. Raise ValueError for those that need more than one block."""
    if "%" in str(options.max_error):
        raise ValueError(
            f"max_error must be absolute, not {options.max_error!r}, since the plugin sees one block at a time"
        )
    if options.filter not in (None, "mean"):
        raise ValueError(f"filter must be 'mean', not {options.filter!r}, since the plugin sees one block at a time")
    return options.to_option_map()


def _list_parameters(
    variable_names: Sequence[str], options: OptionMap, options_by_name: Mapping[str, OptionMap] | None
) -> dict[str, OptionMap]:
    return {name: PLUGIN_PARAMETERS | options | (options_by_name or {}).get(name, {}) for name in variable_names}


def format_xml_config(
    io_name: str,
    variable_names: Sequence[str],
    options: OptionMap,
    options_by_name: Mapping[str, OptionMap] | None = None,
) -> str:
    """Return ADIOS2 XML that applies the plugin with `options` to `variable_names` of the IO `io_name`.

    `options_by_name` adds options for single variables.
    """

    def add_parameters(parent: ElementTree.Element, parameters: dict[str, str]) -> None:
        for key, value in parameters.items():
            ElementTree.SubElement(parent, "parameter", key=key, value=value)

    root = ElementTree.Element("adios-config")
    io = ElementTree.SubElement(root, "io", name=io_name)
    add_parameters(ElementTree.SubElement(io, "engine", type="BP5"), _ENGINE_PARAMETERS)
    for name, parameters in _list_parameters(variable_names, options, options_by_name).items():
        variable = ElementTree.SubElement(io, "variable", name=name)
        add_parameters(ElementTree.SubElement(variable, "operation", type="plugin"), parameters)
    ElementTree.indent(root)
    return '<?xml version="1.0"?>\n' + ElementTree.tostring(root, "unicode")


def format_yaml_config(
    io_name: str,
    variable_names: Sequence[str],
    options: OptionMap,
    options_by_name: Mapping[str, OptionMap] | None = None,
) -> str:
    """Return ADIOS2 YAML that applies the plugin with `options` to `variable_names` of the IO `io_name`.

    `options_by_name` adds options for single variables.
    It is written as JSON, a subset of YAML in which every name remains a string.
    """
    variables = [
        {"Variable": name, "Operations": [{"Type": "plugin"} | parameters]}
        for name, parameters in _list_parameters(variable_names, options, options_by_name).items()
    ]
    io = {"IO": io_name, "Engine": {"Type": "BP5"} | _ENGINE_PARAMETERS, "Variables": variables}
    return json.dumps([io], indent=2, ensure_ascii=False)


def format_openpmd_config(options: dict[str, str]) -> str:
    """Return openPMD-api JSON that applies the plugin with `options` to every dataset.

    Variable-based encoding gives a variable the same name at every step, which a series needs.
    """
    operator = {"type": "plugin", "parameters": PLUGIN_PARAMETERS | options}
    adios2 = {"engine": {"type": "bp5", "parameters": _ENGINE_PARAMETERS}, "dataset": {"operators": [operator]}}
    return json.dumps({"iteration_encoding": "variable_based", "adios2": adios2}, indent=2)
