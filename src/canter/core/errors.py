"""Errors whose message is all that a user needs to read."""

import difflib
from collections.abc import Iterable


class CanterError(ValueError):
    """A mistake that the user can fix. The message names the cause and the cure."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choice nearest to `word`, or else lists a short set of choices."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    if nearest := difflib.get_close_matches(word.lower(), by_lower_case, n=1):
        return f"Did you mean '{by_lower_case[nearest[0]]}'?"
    if 0 < len(by_lower_case) <= 24:
        return f"Choose from: {', '.join(by_lower_case.values())}."
    return ""
