"""The boundary lab: where do variable-rate codecs cut?"""

from dtm_zoo.boundaries.matching import boundary_f1

__all__ = ["boundary_f1"]
