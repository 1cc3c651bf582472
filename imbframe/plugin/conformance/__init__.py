"""The conformance kit: what the engine relies on, as cases for pytest or `plugins check`.

@pytest.mark.parametrize("case", cases("imbframe-mine"), ids=str)
def test_it_conforms(case):
    case.run()
"""

from imbframe.plugin.conformance.case import Case, cases
from imbframe.plugin.conformance.subject import Nonconformance

__all__ = ["Case", "Nonconformance", "cases"]
