"""Programs that Debian lacks, from conda-forge. They are kept in the cache."""
import shutil
import subprocess

import pytest

from support.locks import locked
from support.paths import CACHE
from support.servers import require


def conda_prefix(*packages):
    """The directory in which these are installed, as in conda_prefix("python=3.9") / "bin"."""
    prefix = CACHE / "conda" / "".join(filter(str.isalnum, "".join(packages)))
    with locked(prefix):
        if not (prefix / "installed").exists():
            require("micromamba")
            shutil.rmtree(prefix, ignore_errors=True)
            done = subprocess.run(["micromamba", "create", "-q", "-y", "--no-pyc", "-p", prefix,
                                   "-c", "conda-forge", *packages], capture_output=True, text=True)
            if done.returncode:
                pytest.skip(f"conda-forge did not give {' '.join(packages)}: {done.stderr[-300:]}")
            (prefix / "installed").touch()
    return prefix
