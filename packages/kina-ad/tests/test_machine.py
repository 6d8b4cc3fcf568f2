from dataclasses import dataclass

import pytest

from kina_ad.machine import Effect, Handle, Resume, descend, run


@dataclass
class Say(Effect):
    word: str


class Ask(Effect):
    pass


class Handler:
    def __init__(self, kind, body):
        self.kind, self.body = kind, body

    def clause(self, effect, continuation):
        return self.body(effect, continuation) if isinstance(effect, self.kind) else None


def handle(kind, clause, body):
    return (yield Handle(Handler(kind, clause), body))


def say(*words):
    for word in words:
        yield Say(word)
    return []


def collect_afterwards(effect, continuation):
    later = yield Resume(continuation, None)
    return [*later, effect.word]


def test_a_handler_works_after_its_continuation_returns():
    words = list(map(str, range(5000)))
    assert run(handle(Say, collect_afterwards, say(*words))) == words[::-1]


def test_a_clause_runs_outside_its_own_handler():
    def shout(effect, continuation):
        yield Say(effect.word.upper())
        return (yield Resume(continuation, None))

    assert run(handle(Say, collect_afterwards, handle(Say, shout, say("a", "b")))) == ["B", "A"]


def test_resuming_restores_the_handlers_that_an_effect_passed():
    def answer(_, continuation):
        return (yield Resume(continuation, "asked"))

    def body():
        yield Say("first")
        return (yield from say((yield Ask())))

    assert run(handle(Ask, answer, handle(Say, collect_afterwards, body()))) == ["asked", "first"]


def test_a_handler_need_not_resume():
    def stop(effect, _):
        return effect.word
        yield

    assert run(handle(Say, stop, say("a", "b"))) == "a"


def test_a_continuation_is_resumed_at_most_once():
    def twice(_, continuation):
        yield Resume(continuation, None)
        yield Resume(continuation, None)

    with pytest.raises(AssertionError, match="at most once"):
        run(handle(Say, twice, say("a")))


def test_an_effect_needs_a_handler():
    with pytest.raises(LookupError, match="Say"):
        run(say("a"))


def test_calls_and_exceptions_need_none_of_pythons_stack():
    def down(depth):
        if not depth:
            raise KeyError
        try:
            return 1 + (yield from descend(down(depth - 1)))
        except KeyError:
            if depth < 5000:
                raise
            return 0

    assert run(down(20_000)) == 15_000
