"""Builds HTML in which every string is escaped unless it is marked as `Html`."""

from html import escape


class Html(str):
    """A string of markup that is safe, and is not escaped again."""

    __slots__ = ()


def tag(name: str, /, *children: str, **attributes: str) -> Html:
    """Build an element. Write `class_` for `class`, and `aria_label` for `aria-label`.

    >>> tag("td", "<script>", tag("b", "&"), title='"')
    '<td title="&quot;">&lt;script&gt;<b>&amp;</b></td>'
    """
    opening = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(value)}"'
        for key, value in attributes.items()
        if value
    )
    inside = "".join(child if isinstance(child, Html) else escape(child) for child in children)
    return Html(f"<{name}{opening}>{inside}</{name}>")


def truncate(text: str, length: int) -> str:
    """Cut `text` to at most `length` characters, ending in an ellipsis if it was longer."""
    return text if len(text) <= length else f"{text[: length - 1]}…"
