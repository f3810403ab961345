import socket
from types import SimpleNamespace

import pytest

from openworld.tracking import logged_models
from openworld.tracking.artifacts import rewrite_for_sandbox
from openworld.tracking.connection import format_error
from openworld.tracking.project import get_project_id


def test_project_id_is_same_on_another_host_and_differs_in_copy(tmp_path, monkeypatch):
    (tmp_path / "original").mkdir()
    monkeypatch.chdir(tmp_path / "original")
    project_id = get_project_id()
    monkeypatch.setattr(socket, "gethostname", lambda: "second-login-node")
    assert get_project_id() == project_id
    monkeypatch.chdir((tmp_path / "original").copy(tmp_path / "copy"))
    assert get_project_id() != project_id


@pytest.mark.parametrize(
    ("origin", "expected"),
    [
        (None, "openworld==1.2"),
        (SimpleNamespace(url="file:///src/openworld"), "openworld @ file:///src/openworld"),
        (
            SimpleNamespace(url="file:///src/openworld", vcs_info=SimpleNamespace(vcs="git", commit_id="abc")),
            "openworld @ git+file:///src/openworld@abc",
        ),
    ],
)
def test_requirement_names_origin_of_installation(monkeypatch, origin, expected):
    monkeypatch.setattr(logged_models, "distribution", lambda name: SimpleNamespace(version="1.2", origin=origin))
    assert logged_models.get_package_requirement() == expected


def test_password_is_removed_from_error():
    assert format_error(OSError("GET http://user:se@cret@host/api failed")) == "GET http://user:***@host/api failed"


def test_sandbox_policy_keeps_script_source_of_page():
    policy = rewrite_for_sandbox("default-src 'none'; script-src 'sha256-own'; img-src data:")
    (sources,) = (directive.split()[1:] for directive in policy.split(";") if "script-src" in directive)
    assert (len(sources), sources[1]) == (2, "'sha256-own'")
