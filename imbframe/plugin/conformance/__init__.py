"""The conformance kit checks that a component behaves as the engine expects.

Run it with `imbframe plugins check`, or from pytest:

@pytest.mark.parametrize("case", cases("imbframe-mine"), ids=str)
def test_it_conforms(case):
    case.run()
"""

from imbframe.plugin.conformance.case import Case, cases
from imbframe.plugin.conformance.subject import Nonconformance

__all__ = ["Case", "Nonconformance", "cases"]
