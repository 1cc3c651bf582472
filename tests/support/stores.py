"""A store that packs what it is given, as the state file does, and counts the bytes."""

from collections import Counter

from imbframe.packing import pack, unpack


class CountingStore(dict):
    def __init__(self):
        self.written = Counter()  # by the first part of the sections' names

    def __setitem__(self, name, value):
        self.written[name.partition("/")[0]] += len(packed := pack(value))
        super().__setitem__(name, unpack(packed))
