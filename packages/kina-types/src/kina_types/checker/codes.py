"""The codes of the checker's diagnostics. `docs/diagnostics.md` explains each."""

from enum import StrEnum


class Code(StrEnum):
    UNKNOWN_NAME = "K1200"
    DUPLICATE = "K1210"
    UNKNOWN_FIELD = "K1220"
    NO_MODULE = "K1230"
    NOT_DECLARED = "K1240"
    IMPORT_CYCLE = "K1250"
    CIRCULAR = "K1260"
    RECURSIVE_RESULT = "K1270"
    NOT_ASSIGNABLE = "K1280"
    LIMIT = "K1290"
    MISPLACED = "K1300"
    SPLIT = "K1310"

    MISMATCH = "K2010"
    ELEMENTS = "K2020"
    OPERAND = "K2030"
    LITERAL = "K2040"
    BAD_TYPE = "K2050"
    ARGUMENTS = "K2060"
    UNINFERRED = "K2070"
    KIND = "K2080"

    BROADCAST = "K2100"
    RESHAPE = "K2110"
    SCRAMBLE = "K2120"
    CONTRACT = "K2130"
    AXIS = "K2140"
    SHAPES = "K2150"
    EINSUM = "K2160"

    INDEX = "K2200"
    SLICE = "K2210"
    NOT_INDEX = "K2220"
    EMPTY = "K2230"

    NEGATIVE = "K2300"
    DIVISOR = "K2310"
    FACT = "K2320"
    PROMISE = "K2330"
    ESCAPE = "K2340"
    NOT_DIMENSION = "K2350"

    UNDECIDED = "K2400"
    TOO_COMPLEX = "K2410"
