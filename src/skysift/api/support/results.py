"""The base class of the results that the public functions return."""

import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from html import escape
from typing import Any

from pydantic_core import to_jsonable_python

_MAX_TEXT_LENGTH = 240


def exclude_from_summary(default: Any = None) -> Any:
    """Declare a field that holds bulk data, such as a table or a model."""
    return field(default=default, repr=False, compare=False, metadata={"in_summary": False})


@dataclass(frozen=True, kw_only=True)
class Result:
    """`notes` holds the warnings and remarks of this run."""

    notes: tuple[str, ...] = ()

    def summary(self) -> dict[str, Any]:
        """Return the fields as `--json` prints them. An undefined value is None."""
        names = [item.name for item in fields(self) if item.metadata.get("in_summary", True)]
        return to_json_value({name: getattr(self, name) for name in sorted(names, key="notes".__eq__)})

    def _repr_html_(self) -> str:
        """A notebook shows the notes and the short fields. `summary()` has the rest."""
        texts = {name: _format_value(value) for name, value in self.summary().items() if name != "notes"}
        rows = [*((name, text) for name, text in texts.items() if text), *(("note", note) for note in self.notes)]
        return format_html_table(type(self).__name__, rows)


def format_html_table(caption: str, rows: Iterable[Sequence[str]]) -> str:
    cells = (f'<tr><th>{escape(name)}</th><td style="text-align:left">{escape(text)}</td></tr>' for name, text in rows)
    return f"<table><caption>{escape(caption)}</caption>{''.join(cells)}</table>"


def _format_value(value: Any) -> str:
    """Return an empty string for a value that is missing, or nested too deeply for one line."""
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else ((None, item) for item in value)
        texts = ((key, _format_value(item)) for key, item in items if not isinstance(item, dict | list))
        return textwrap.shorten(
            ", ".join(f"{key}: {text}" if key else text for key, text in texts if text), _MAX_TEXT_LENGTH
        )
    if isinstance(value, float):
        return f"{value:.4g}"
    return "" if value is None else f"{value:,}" if type(value) is int else str(value)


def to_json_value(value: Any) -> Any:
    """Convert `value` to dictionaries, lists and scalars. NaN and infinities become None."""
    return to_jsonable_python(value, inf_nan_mode="null", fallback=lambda array: array.tolist())
