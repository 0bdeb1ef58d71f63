"""A scratch copy of a root with a turn's edits. No link in the copy leads back into the root."""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from epochboard.client.files.tree import Snapshot, Tree, is_reserved


def copy(tree: Tree, edited: Mapping[str, Snapshot], target: Path) -> None:
    _copy_folder(tree, Path(tree.root), target, target)
    scratch = Tree(target, "preview")
    for path, new in edited.items():
        if new.data is None:
            scratch.remove(path)
        else:
            scratch.replace(path, new.data, new.mode, ".epochboard.tmp")


def _copy_folder(tree: Tree, source: Path, folder: Path, target: Path) -> None:
    folder.mkdir()
    for entry in list(os.scandir(source)):
        # Python trusts cached bytecode by size and whole seconds, so a stale cache could hide an edit from the tests.
        if entry.name in (".git", "__pycache__") or is_reserved(entry.name) or entry.path == str(target.parent):
            continue
        with suppress(FileNotFoundError):
            if entry.is_symlink():
                real = os.path.realpath(entry.path)
                inside = tree.contains(real)
                (folder / entry.name).symlink_to(target / os.path.relpath(real, tree.root) if inside else real)
            elif entry.is_dir():
                _copy_folder(tree, Path(entry.path), folder / entry.name, target)
            elif entry.is_file():
                shutil.copy2(entry.path, folder / entry.name)
