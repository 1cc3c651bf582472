"""Build HTML so that a string is text unless it is marked as markup."""

from html import escape


class Html(str):
    """Markup that is already safe."""

    __slots__ = ()


def tag(name: str, /, *children: str, **attributes: str) -> Html:
    """An element. Write `class_` for `class`, and `aria_label` for `aria-label`.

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


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"
