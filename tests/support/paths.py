"""Where the tests find the sources and the build that they test."""
import os
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("PERFTAPE_BUILD", SOURCE / "build")).resolve()
SHARED = SOURCE.parent / "shared"
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "perftape"
PERFTAPE = BUILD / "perftape"
PERFTAPED = BUILD / "perftaped"
SANITIZED = bool(os.environ.get("PERFTAPE_SANITIZED"))
