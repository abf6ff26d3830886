"""The exception for invalid input, and helpers that format its messages."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class SkysiftError(ValueError):
    """Invalid input. The message names the file, the cause and a suggested fix."""


def format_suggestion(value: str, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the closest of `choices`, or an empty string if none is similar to `value`."""
    by_lowercase = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(value.lower(), by_lowercase, n=1)
    return f" Did you mean '{by_lowercase[matches[0]]}'?" if matches else ""


def summarise_error(error: BaseException) -> str:
    """Return the first line of the message of `error`, truncated for quoting in another message."""
    message = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    return (message.strip().splitlines() or [type(error).__name__])[0][:200].rstrip(".")


@contextmanager
def rename_option_in_errors(option: str) -> Iterator[None]:
    """Replace `--column` with `option` in errors about a command's second table."""
    try:
        yield
    except SkysiftError as error:
        raise SkysiftError(str(error).replace("--column", option)) from None
