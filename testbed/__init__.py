"""Scenarios, models, scale, the runner and the command line: what joins the other three folders."""

import sys

CONDUCTOR = (sys.executable, "-P", "-m", "stepwire.testbed.conductor")  # what an engine runs, before the run's folder
