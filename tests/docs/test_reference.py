"""The pages agree with the code: the generated ones as a whole, and the others in each link, flag and key."""

import importlib
import re
import runpy

import pytest

from tests.docs.pages import PAGES, blocks_in, name_of, prose_of
from tests.support import ROOT
from trainkit.cli.help import COMMANDS
from trainkit.cli.main import parser_for
from trainkit.config.overrides import normalise
from trainkit.foundations.catalog import SAMPLE_DATA

REFERENCE = ROOT / "docs/reference"
SECTIONS = "trainer|eval|log|checkpoint|monitor|sweep|run|data|model|task|optimizer|schedule"
# File names, attributes of the trainer, and arguments of the examples' own components.
NOT_KEYS = {"data.yaml", "model.py", "task.py", "model.onnx", "model.gguf", "model.safetensors", "model.pt2"}
NOT_KEYS |= {"trainer.log", "trainer.model", "trainer.gathered", "model.lr", "model.api_key", "schedule.step_size"}


@pytest.fixture(scope="module")
def parsers():
    modules = {name: importlib.import_module(f"trainkit.cli.{name.replace('-', '_')}") for name in COMMANDS}
    return {name: parser_for(name, module) for name, module in modules.items()}


def test_the_generated_pages_are_current():
    generated = runpy.run_path(str(ROOT / "scripts/reference.py"))["pages"]()
    stale = [name for name, text in generated.items() if (REFERENCE / name).read_text() != text]
    assert not stale, "run python scripts/reference.py"


def test_links_lead_to_a_file_and_a_heading():
    def anchors(page):
        titles = re.findall(r"(?m)^#+ (.*)", prose_of(page))
        return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}

    broken = []
    for page in *PAGES, ROOT / "CHANGELOG.md":
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page)):
            target = page.parent / path if path else page
            if not target.is_file() or (anchor and anchor not in anchors(target)):
                broken.append((name_of(page), path, anchor))
    assert broken == []


def test_every_command_parses(parsers):
    commands = [words for page in PAGES for block in blocks_in(page) for words in block.commands()]
    commands = [words[words.index("trainkit") + 1 :] for words in commands if "trainkit" in words]
    assert len(commands) > 100
    for name, *rest in commands:
        arguments = parsers[name].parse_intermixed_args(rest[: rest.index(">")] if ">" in rest else rest)
        overrides = [word for word in getattr(arguments, "overrides", ()) if "=" in word]
        normalise(overrides, multirun=getattr(arguments, "multirun", False))


def test_the_keys_and_choices_that_pages_name_exist():
    settings = set(re.findall(r"(?m)^\| `([\w.]+)`", (REFERENCE / "config.md").read_text()))
    options = "".join((REFERENCE / name).read_text() for name in ("components.md", "data-sources.md"))
    options = {"_target_", *re.findall(r"(?m)^\| `(\w+)`", options)}
    unknown = []
    for page in (page for page in PAGES if page.name not in ("python.md", "architecture.md")):
        commands = [word for block in blocks_in(page) for words in block.commands() for word in words]
        code = " ".join([*re.findall(r"`([^`]*)`", prose_of(page)), *commands])
        for section, name in re.findall(rf"(?<![\w./-])({SECTIONS})\.([a-z_]\w*)", code):
            is_an_option = section in ("data", "model", "task", "optimizer", "schedule") and name in options
            if f"{section}.{name}" not in settings | NOT_KEYS and not is_an_option:
                unknown.append((name_of(page), f"{section}.{name}"))
        for group, name in re.findall(
            r"(?<![\w.-])(experiment|data|model|task|optimizer|schedule)=([a-z_\d]+)\b", code
        ):
            is_defined = (ROOT / "conf" / group / f"{name}.yaml").exists() or f"{group}/{name}.yaml" in code
            if not is_defined and "ultralytics" not in page.name:
                unknown.append((name_of(page), f"{group}={name}"))
    assert unknown == []


def test_the_flags_that_pages_name_exist(parsers):
    known = set(re.findall(r"--[\w-]+", "".join(parser.format_help() for parser in parsers.values())))
    of_other_programs = {"--kill-on-bad-exit", "--logdir", "--quick", "--shm-size"}
    for page in (page for page in PAGES if page.name != "performance.md"):
        named = set(re.findall(r"[` ](--[a-z][\w-]*)", prose_of(page)))
        assert named <= known | of_other_programs, name_of(page)


def test_each_task_page_has_the_same_parts_and_each_sample_a_page():
    pages = sorted(ROOT.glob("docs/tasks/*.md"))
    for page in pages:
        assert re.findall(r"(?m)^## (.*)", page.read_text()) == ["Data", "Train", "Output", "Results", "Common changes"]
    shown = re.findall(r"trainkit sample (\w+)", "".join(page.read_text() for page in [*pages, ROOT / "README.md"]))
    assert set(shown) == set(SAMPLE_DATA)
