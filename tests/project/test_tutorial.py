"""Installs Sparring as a user would, in a new environment outside the checkout, and follows the tutorial."""

import json
import subprocess
import sys
from zipfile import ZipFile

import yaml

from tests.support.reader import CHECKOUT, TUTORIAL, Reader, shop_model

AS_A_PERSON = {f"GIT_{role}_{part}": "reader" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")}


def wheel_of(source, folder):
    subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, source], check=True)
    [wheel] = folder.glob("*.whl")
    return wheel


def test_an_install_from_git_has_the_files_that_are_no_code(tmp_path):
    location = CHECKOUT.as_uri().replace("file://", "git+file://localhost")  # an older pip needs a host
    with ZipFile(wheel_of(location, tmp_path)) as wheel:
        names = {name.removeprefix("sparring/") for name in wheel.namelist()}
    assert {"py.typed", "cli/starter/agent.py.txt", "judging/rubrics.toml", "reports/viewer/static/page.html"} <= names


def test_a_fresh_install_passes_the_tutorial(tmp_path, provider):
    location = wheel_of(CHECKOUT, tmp_path).as_uri()
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "env"], check=True)
    programs, provider.respond = tmp_path / "env/bin", shop_model
    quick = {"PIP_COMPILE": "false", "PIP_DISABLE_PIP_VERSION_CHECK": "1", "PYTHONDONTWRITEBYTECODE": ""}

    (tmp_path / "shop").mkdir()
    fills = dict.fromkeys(("/path/to/sparring", "git+https://example.com/sparring.git"), location)
    # The size of the base install is noted before the tutorial adds its agent's SDK.
    fills["$ pip install openai"] = "$ pip list --format=json >../base.json\n$ pip install openai"
    reader = Reader(tmp_path / "shop", programs, {**provider.env, **quick, **AS_A_PERSON}, fills)
    reader.run("git init")
    reader.follow(TUTORIAL)
    assert len({package["name"] for package in json.loads((tmp_path / "base.json").read_text())} - {"pip"}) <= 35
    assert list(tmp_path.glob("env/lib/*/site-packages/sparring/py.typed"))

    # The workflow's own steps, in a clone, with no key and no model.
    reader.run("git clone . ../pull-request")
    summary, asked = tmp_path / "summary.md", len(provider.requests)
    github = {"CI": "true", "GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(summary)}
    runner = Reader(tmp_path / "pull-request", programs, {**quick, **github, "OPENAI_BASE_URL": provider.url + "/v1"})
    for step in yaml.safe_load((runner.root / ".github/workflows/evals.yml").read_text())["jobs"]["evals"]["steps"]:
        if "run" in step:
            runner.run(f"unset OPENAI_API_KEY; {step['run']}")
    assert ("1 passed" in summary.read_text(), len(provider.requests)) == (True, asked)

    assert "2 passed, 0 failed" in Reader(tmp_path, programs, quick).run("sparring init && sparring run")
