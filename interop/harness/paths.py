"""Where the programs are. interop/run sets the variables."""

import os
from pathlib import Path

INTEROP = Path(__file__).parent.parent
KAFKA = INTEROP / "kafka"
CACHE = Path(os.environ["RINGLOG_INTEROP_CACHE"])
RINGLOG = Path(os.environ["RINGLOG_BIN"])
LOAD_GENERATOR = RINGLOG.with_name("ringlog-loadgen")
RINGLOG_CLIENT = RINGLOG.with_name("ringlog-interop-client")
