"""The spelling by which labels are found to be of one class."""

from unicodedata import normalize


def class_key(label: object) -> str:
    """The spelling that identifies a class.

    >>> {class_key(label) for label in (1, 1.0, "1", " 1.0", True)}, class_key("Fraud ")
    ({'1'}, 'fraud')
    """
    # numpy's strings would drop a final NUL, and two classes would be one to a model alone.
    text = normalize("NFKC", str(label)).replace("\0", "").strip().casefold()
    whole, point, decimals = text.partition(".")
    if point and whole.removeprefix("-").isdigit() and not decimals.strip("0"):
        return whole
    return {"true": "1", "false": "0", "-0": "0"}.get(text, text)
