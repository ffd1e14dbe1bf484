"""The process that runs SST for a Writer. See csrc/writer/sst/relay_client.hpp."""

import sys

from insitu_sr import _core
from insitu_sr.writer.backend import Backend

if __name__ == "__main__":
    _core.run_relay(Backend(), sys.argv[1:])
