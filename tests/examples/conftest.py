import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from evo.cli.main import main


@pytest.fixture
def shell(tmp_path, monkeypatch, capsys):
    """Run a command line in tmp_path, as a user would with this environment activated."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)

    def run(line):
        words = shlex.split(line)
        # In this process, to spare CI the imports; but `check` would load the user's code here.
        if words[0] == "evoladder" and words[1] != "check":
            status, (out, err) = main(words[1:]), capsys.readouterr()
        else:
            done = subprocess.run(words, capture_output=True, text=True)
            status, out, err = done.returncode, done.stdout, done.stderr
        assert status == 0, f"{line}\n{out}\n{err}"
        return out

    return run
