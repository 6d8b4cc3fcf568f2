"""No input gives a traceback or a K9 message. `KINA_FUZZ_SEED=7` tries other inputs."""

import os
from random import Random

import pytest
from fuzzing import TARGETS

RUNS = {"parser": 400, "checker": 200, "refinements": 300, "kir": 300, "data": 1000, "literals": 300}


@pytest.mark.parametrize("name", TARGETS)
def test_damaged_input(name):
    seeds, mutate, run = TARGETS[name]
    random, originals = Random(os.environ.get("KINA_FUZZ_SEED", "0")), seeds()
    for _ in range(RUNS[name]):
        data = mutate(random.choice(originals), random)
        try:
            run(data)
        except Exception as error:
            error.add_note(f"the input was {data!r}")
            raise
