import pytest

from kina.cli import main

pytestmark = pytest.mark.toolchain


@pytest.mark.parametrize("words", [[], ["install"]])
def test_the_tools_in_use_are_listed(capsys, words):
    assert main(["toolchain", *words]) == 0
    rows = [line.split()[:2] for line in capsys.readouterr().out.splitlines()]
    assert ["mlir-opt", "19.1.7"] in rows
    assert ["ld.lld", "18.1.8"] in rows


def test_a_missing_toolchain_gives_the_command_that_installs_it(capsys, monkeypatch):
    monkeypatch.delenv("KINA_TOOLCHAIN")
    assert main(["toolchain"]) == 1
    message = capsys.readouterr().err
    assert message.startswith("error[K8120]: mlir-opt 19.1.7 is not installed")
    assert "run `kina toolchain install`" in message
