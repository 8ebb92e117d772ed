"""The code that runs inside an engine. It takes measurements, and imports no model."""

import sys

# An engine runs this command, followed by the run folder.
CONDUCTOR = (sys.executable, "-P", "-m", "stepwire.testbed.run.conductor")
