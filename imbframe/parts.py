"""The parts of imbframe's own methods from which a plugin may build. docs/plugins.md lists them."""

from imbframe.compiled import Bools, Floats, Ints, Labels
from imbframe.methods.base.chunker import Chunk
from imbframe.methods.base.embedded import Embedded
from imbframe.methods.base.inputs import read_mixed
from imbframe.methods.base.sampler import Sampler
from imbframe.methods.base.sklearn_private import Interval, StrOptions
from imbframe.methods.base.stream import State, StreamClassifier
from imbframe.methods.base.validation import Seed, draw_seed, read_labels
from imbframe.methods.decision import Policy
from imbframe.methods.hoeffding import HoeffdingTree
from imbframe.methods.numerics.neighbours import embed, nearest
from imbframe.methods.smote import extend, shortfall

__all__ = [
    "Bools",
    "Chunk",
    "Embedded",
    "Floats",
    "HoeffdingTree",
    "Interval",
    "Ints",
    "Labels",
    "Policy",
    "Sampler",
    "Seed",
    "State",
    "StrOptions",
    "StreamClassifier",
    "draw_seed",
    "embed",
    "extend",
    "nearest",
    "read_labels",
    "read_mixed",
    "shortfall",
]
