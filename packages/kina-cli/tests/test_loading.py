import pytest

import kina


def test_a_fault_in_the_checker_is_a_compile_error(monkeypatch):
    monkeypatch.setattr("kina_types.checking.check_program", lambda *_: 1 / 0)
    with pytest.raises(kina.CompileError, match=r"(?s)K9010.*while checking.*ZeroDivisionError"):
        kina.loads("fn f() { 1 }")
