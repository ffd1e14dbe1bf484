"""Functions that write and read through the operator plugin, with only ADIOS2's Python API."""

import os
from pathlib import Path

import adios2
from run_helpers import DOWNSAMPLED_STRINGS
from synthetic_data import split_into_blocks

from insitu_sr.adios import operator_config

os.environ["ADIOS2_PLUGIN_PATH"] = str(operator_config.PLUGIN_DIRECTORY)


def configure_operator(*names, **options):
    """Write adios2.xml, which applies the operator to the variables `names`, or to u."""
    Path("adios2.xml").write_text(operator_config.format_xml_config("output", names or ["u"], {"order": "c"} | options))


def configure_downsampling(*names, **options):
    """Call `configure_operator` with plain downsampling."""
    configure_operator(*names, **DOWNSAMPLED_STRINGS | options)


def write_with_adios2(path, series, splits=None, config="adios2.xml", write_extra=lambda *_: None, first_step=0):
    """Write `series` as the variable u, calling `write_extra(stream, step)` in each step, and return `path`."""
    adios = adios2.Adios(config)
    shape = list(series.shape[1:])
    with adios2.Stream(adios.declare_io("output"), str(path), "w") as stream:
        for step, values in enumerate(series, first_step):
            stream.begin_step()
            for box in split_into_blocks(shape, splits):
                stream.write("u", values[box.slices].copy(), shape, list(box.start), list(box.shape))
            write_extra(stream, step)
            stream.end_step()
    return path


def read_with_adios2(path, name="u", step=0, **selection):
    with adios2.FileReader(str(path)) as file:
        return file.read(name, step_selection=[step, 1], **selection)
