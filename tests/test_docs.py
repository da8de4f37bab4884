"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from d2_orient.cli import main
from d2_orient.cli.arguments import parse
from d2_orient.config import load_config
from d2_orient.data.generated import generate_scene, write_geotiff

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    *sorted(ROOT.glob("[a-z]*/README.md")),
    *sorted(ROOT.glob("docs/*.md")),
]


def blocks(language):
    pattern = rf"```{language}\n(.*?)```"
    return [code for page in PAGES for code in re.findall(pattern, page.read_text(), re.S)]


def commands(block):
    lines = re.sub(r"tools/train_net\.py", "d2-orient train", block).splitlines()
    found = (re.search(r"(?:d2-orient|-m d2_orient) (.*)", line) for line in lines)
    return [shlex.split(match[1], comments=True) for match in found if match]


@pytest.fixture
def demo(generated, trained, tmp_path, monkeypatch):
    """A stand-in for what `make demo` leaves."""
    shutil.copytree(generated, folder := tmp_path / "output/demo")
    for place in folder, folder.parent:
        shutil.copy(trained / "model_final.pth", place)
    write_geotiff(folder / "map/scene.tif", generate_scene(np.random.default_rng(9), 256)[0])
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("code", blocks("python"), ids=lambda code: len(code))
def test_example(code, demo):
    exec(code, {"__name__": "example"})  # each example makes its own assertions


@pytest.mark.parametrize("block", [*filter(commands, blocks("bash"))], ids=lambda code: len(code))
def test_commands(block, demo):
    """Those on the demo's files run. The others need data, so only their arguments are checked."""
    for words in commands(block):
        args = parse(words)
        assert load_config("surround_nano", opts=getattr(args, "opts", []))
        if any(word.startswith("output/demo") for word in words):
            main(words)
            outputs = (getattr(args, key, None) for key in ("output", "preview", "report"))
            assert all(path.exists() for path in outputs if path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\((?!https:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#([^)]+)", page.read_text()):
        headings = re.findall(r"(?m)^#+ (.*)", (page.parent / (target or page.name)).read_text())
        assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
