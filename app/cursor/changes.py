"""Which files a run changed, from the workspace itself. A shell command's writes appear in no event."""

import os
from contextlib import suppress
from pathlib import Path

from app.core.errors import Code, Failure

MAX_FILES = 1_000_000
# Reading a repository can rewrite its index. These are the parts of .git that only a real change touches.
_GIT_PARTS = frozenset({"HEAD", "config", "hooks", "info", "refs", "packed-refs"})

Snapshot = dict[str, int]


def snapshot(workspace: Path) -> Snapshot:
    files: Snapshot = {}
    folders = [str(workspace)]
    while folders:
        folder = folders.pop()
        with suppress(OSError), os.scandir(folder) as entries:
            is_git = folder.endswith(f"{os.sep}.git")
            for entry in entries:
                if is_git and entry.name not in _GIT_PARTS:
                    continue
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                    continue
                with suppress(OSError):
                    # Unlike the modification time, the change time cannot be set back.
                    status = entry.stat(follow_symlinks=False)
                    files[entry.path] = hash((status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino))
        if len(files) > MAX_FILES:
            raise Failure(Code.TOO_LARGE, f"The workspace has over {MAX_FILES:,} files.", "Name one project's folder.")
    return files


def changed(before: Snapshot, after: Snapshot) -> list[str]:
    paths = {path for path, _ in before.items() ^ after.items()}
    return sorted(os.fsencode(path).decode(errors="replace") for path in paths)
