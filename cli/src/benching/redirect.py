"""Installed as `sitecustomize` for the base. An editable install leads to the working tree; this leads it to the base."""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

ROOT = Path(os.environ["FORKPROF_ROOT"])
BASE = Path(os.environ["FORKPROF_BASE"])


def in_base(text: str) -> str:
    """The same place in the base, if that has it. It has no virtual environment."""
    path = Path(text)
    if not path.is_relative_to(ROOT) or path.is_relative_to(BASE):
        return text
    moved = BASE / path.relative_to(ROOT)
    return str(moved) if moved.exists() else text


class Finder:
    """For the installs that use a finder of their own in place of `sys.path`."""

    @classmethod
    def find_spec(cls, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        others = (finder for finder in sys.meta_path if finder is not cls and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.origin and in_base(spec.origin) != spec.origin:
            return importlib.util.spec_from_file_location(name, in_base(spec.origin))
        if spec and not spec.origin and spec.submodule_search_locations:
            spec.submodule_search_locations = [in_base(folder) for folder in spec.submodule_search_locations]
        return spec


sys.path[:] = [in_base(folder) for folder in sys.path if folder != os.path.dirname(__file__)]
sys.meta_path.insert(0, Finder)
hidden = PathFinder.find_spec("sitecustomize")
if hidden and hidden.loader:
    hidden.loader.exec_module(importlib.util.module_from_spec(hidden))
