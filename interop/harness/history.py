"""Older builds of Ringlog, from the repository's history."""

import subprocess
import tempfile
from pathlib import Path

from . import paths
from .processes import run


def program_of(revision: str) -> Path:
    """The broker of that commit. Its first use takes a debug build, which is kept in the cache."""
    git = ["git", "-C", str(paths.INTEROP.parent)]
    commit = run([*git, "rev-parse", "--verify", f"{revision}^{{commit}}"]).strip()
    program = paths.CACHE / f"ringlog-{commit}"
    if not program.exists():
        with tempfile.TemporaryDirectory(dir=paths.CACHE) as scratch:
            run([*git, "archive", "--output", f"{scratch}/source.tar", commit])
            run(["tar", "-xf", f"{scratch}/source.tar", "-C", scratch])
            build = ["cargo", "build", "--locked", "-p", "ringlog", "--target-dir", "target"]
            subprocess.run(build, cwd=scratch, check=True)
            Path(scratch, "target/debug/ringlog").rename(program)
    return program
