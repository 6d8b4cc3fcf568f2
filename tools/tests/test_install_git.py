"""`pip install git+file://...` compiles the extension and gives a working command."""

import subprocess

from install_support import Environment, copy_of_checkout, needs_bazel

pytestmark = needs_bazel


def test_a_git_url_installs_everything(tmp_path):
    checkout = copy_of_checkout(tmp_path / "checkout")
    git = ["git", "-C", checkout, "-c", "user.name=Kina", "-c", "user.email=kina@example.invalid"]
    for command in ["init", "add .", "commit --message=All"]:
        subprocess.run([*git, *command.split()], check=True, stdout=subprocess.DEVNULL)
    environment = Environment(tmp_path / "user", f"git+{checkout.as_uri()}")
    assert {name for name in environment.distributions() if name.startswith("kina")} == {"kina-lang"}
    environment.assert_runs_an_example()
