import subprocess
import sys

from stepwire.temporary import temporary_folder
from tests.support.processes import wait_until

HOLD = """
import pathlib, sys, time
from stepwire.temporary import temporary_folder
with temporary_folder(pathlib.Path(sys.argv[1])) as folder:
    (folder / "file").touch()
    print(flush=True)
    time.sleep(60)
"""


def test_the_folder_is_private_and_gone_after_the_block(tmp_path):
    (parent := tmp_path / "a '$name").mkdir()
    with temporary_folder(parent) as folder:
        (folder / "file").touch()
        assert folder.stat().st_mode & 0o777 == 0o700
    assert list(parent.iterdir()) == []


def test_the_folder_goes_when_its_process_is_killed(tmp_path):
    with subprocess.Popen([sys.executable, "-c", HOLD, tmp_path], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        assert len(list(tmp_path.glob("*/file"))) == 1
        process.kill()
    wait_until(lambda: not list(tmp_path.iterdir()), "it is removed", timeout_s=10)
