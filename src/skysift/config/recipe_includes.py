"""Expands a recipe's `include`, which names the parts in `recipe_parts/` that it is built from."""

from pathlib import Path
from typing import Any

from skysift.config.base import list_builtin_files, read_toml
from skysift.errors import SkysiftError, format_suggestion


def expand_includes(content: dict[str, Any], path: Path) -> dict[str, Any]:
    """Merge the parts in order, and then `content`. Tables are merged, lists joined, and other values replaced."""
    if "include" not in content:
        return content
    parts, names = list_builtin_files("config/recipe_parts"), content["include"]
    merged: dict[str, Any] = {}
    for name in map(str, names if isinstance(names, list) else [names]):
        if name not in parts:
            suggestion = format_suggestion(name, parts) or f" Give some of {', '.join(parts)}."
            raise SkysiftError(f"{path}: `include` names the unknown part '{name}'.{suggestion}")
        merged = merge_settings(merged, read_toml(parts[name]))
    own = {key: value for key, value in content.items() if key != "include"}
    return dict.fromkeys(key for key, value in own.items() if isinstance(value, str)) | merge_settings(merged, own)


def merge_settings(base: Any, addition: Any) -> Any:
    if isinstance(base, dict) and isinstance(addition, dict):
        return base | {key: merge_settings(base.get(key), value) for key, value in addition.items()}
    is_name_list = isinstance(base, list) and all(isinstance(item, str) for item in base)
    return (
        base + [item for item in addition if item not in base]
        if is_name_list and isinstance(addition, list)
        else addition
    )


def format_without_includes(path: Path) -> str:
    """Return a TOML file's text, with any parts written out so that a user can edit them."""
    import tomlkit

    content = read_toml(path)
    return tomlkit.dumps(expand_includes(content, path)) if "include" in content else path.read_text("utf-8-sig")
