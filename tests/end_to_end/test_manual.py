"""The manual's commands, settings and links."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from string import Template

import pytest
import typer
from pydantic import TypeAdapter

from edgeshm.cli import app
from edgeshm.site import Site, load_site, read_toml

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
REFERENCE = runpy.run_path(str(ROOT / "docs/site_reference.py"))
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.S)


def commands(page):
    text = page.read_text("utf-8")
    text = Template(text).safe_substitute(dict(re.findall(r'^ +(\w)="(.*)"$', text, re.M)))
    lines = re.findall(r"^ *(?:sudo )?(?:\.venv/bin/)?edgeshm ((?:.*\\\n)*.*)", text, re.M)
    return [shlex.split(line.replace("\\\n", " "), comments=True) for line in lines if not line.endswith((".", ","))]


def test_getting_started_works_as_written(edgeshm, bridge_csv, broker, tmp_path, monkeypatch):
    page = ROOT / "docs/getting-started.md"
    shutil.copy(bridge_csv, tmp_path / "bridge.csv")
    monkeypatch.chdir(tmp_path)
    (config,) = blocks(page, "toml")
    Path("site.toml").write_text(config.replace("mqtt://localhost:1883", broker) + "[train]\nepochs = 1\n")
    said = {}
    with ExitStack() as running:
        for words in (shlex.split(line)[1:] for block in blocks(page, "sh") for line in block.splitlines()):
            if words[0] != "run":
                said[words[0]] = edgeshm(*words).stdout
                continue
            command = [sys.executable, "-m", "edgeshm", *words]
            gateway = running.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
            running.callback(gateway.terminate)
            assert any("onnected" in line for line in gateway.stderr)
    assert gateway.returncode == 0
    assert "level 3 system alarm on test raised" in said["alarms"]
    assert said["deploy"] != said["rollback"]
    for made in ("starter.toml", "model/report.html", "forecast.csv", "timeline.html", "edgeshm.service"):
        assert Path(made).stat().st_size


def test_every_other_command_in_the_manual_parses():
    checked = set()
    for words in (words for page in PAGES for words in commands(page)):
        command = typer.main.get_command(app)
        while words and words[0] in getattr(command, "commands", ()):
            command, words = command.commands[words[0]], words[1:]
        if command.name:
            command.make_context(command.name, words)
            checked.add(command.name)
    assert checked >= {"compare", "clean", "bench", "broker-config"}


@each_page
def test_settings_load(page, tmp_path):
    for block in blocks(page, "toml"):
        if "title =" not in block:  # a recipe
            (tmp_path / "site.toml").write_text(block, "utf-8")
            assert load_site(tmp_path / "site.toml") != Site()


def test_the_settings_page_is_current():
    assert REFERENCE["page"]() == REFERENCE["PAGE"].read_text("utf-8"), "Run: python docs/site_reference.py"


@pytest.mark.parametrize("section", [section for _, section in REFERENCE["tables"]()])
def test_every_setting_has_a_description_and_an_example_that_loads(section, tmp_path):
    tables = {path[-1] if path[-1] != '"name"' else path[-2] for path, _ in REFERENCE["tables"]() if path}
    for name, field in section.model_fields.items():
        assert field.description or name in tables, name
        if field.description:
            (tmp_path / "example.toml").write_text(f"{name} = {field.examples[0]}", "utf-8")
            example = read_toml(tmp_path / "example.toml")[name]
            TypeAdapter(field.rebuild_annotation()).validate_python(example)


def test_a_class_name_means_one_thing():
    sources = (path for folder in ("edgeshm", "train", "export", "device") for path in (ROOT / folder).rglob("*.py"))
    names = Counter(
        name for path in sources for name in re.findall(r"^class ([A-Z]\w+)", path.read_text("utf-8"), re.M)
    )
    assert [name for name, count in names.items() if count > 1] == []


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
