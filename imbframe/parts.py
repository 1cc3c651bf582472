"""The parts of imbframe's own methods from which a plugin may build. docs/plugins.md lists them."""

from sklearn.utils._param_validation import Interval, StrOptions

from imbframe.compiled import Bools, Floats, Ints, Labels
from imbframe.methods.decision import Policy
from imbframe.methods.hoeffding import HoeffdingTree
from imbframe.methods.inputs import Seed, draw_seed, read_labels, read_mixed
from imbframe.methods.neighbours import embed, nearest
from imbframe.methods.sampler import Sampler
from imbframe.methods.smote import extend, shortfall
from imbframe.methods.stream import Embedded, State, StreamClassifier

__all__ = [
    "Bools",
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
