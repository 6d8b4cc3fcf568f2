"""The effects of typed core: what each function may perform, and the rules that this must keep."""

from kina_types.core.effects.declared import BUILT_IN, COMM, IO, RANDOM, operation_type
from kina_types.core.effects.inference import faults, performed, rows
from kina_types.core.effects.resumption import misplaced_resumes
from kina_types.core.effects.uses import Use

__all__ = [
    "BUILT_IN",
    "COMM",
    "IO",
    "RANDOM",
    "Use",
    "faults",
    "misplaced_resumes",
    "operation_type",
    "performed",
    "rows",
]
