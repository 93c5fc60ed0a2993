"""The manual's examples, commands and links. Some pages have tests of their own, which also check what they print."""

import re
import shlex
from pathlib import Path

import pytest

from command import CHECKOUT
from llmgames.cli import main

PAGES = {
    path.relative_to(CHECKOUT).as_posix(): path.read_text("utf-8")
    for pattern in ("README.md", "CHANGELOG.md", "data/README.md", "docs/*.md", "docs/how-to/*.md")
    for path in sorted(CHECKOUT.glob(pattern))
}
ELSEWHERE = ("docs/designing.md", "docs/your-own-data.md", "docs/your-own-model.md", "docs/how-to/")


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    main(["init", "."])


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(PAGES[p], "python") and not p.startswith(ELSEWHERE)])
@pytest.mark.slow
def test_the_python_examples_run_and_print_what_the_page_says(study, page, capsys):
    variables = {}
    for code, shown in re.findall(r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", PAGES[page], re.DOTALL):
        capsys.readouterr()
        exec(code, variables)
        assert not shown or capsys.readouterr().out == shown


COMMANDS = {
    line.partition("#")[0].strip()
    for text in PAGES.values()
    for block in blocks(text, "sh")
    for line in block.splitlines()
    if line.startswith(("llmgames run", "llmgames sweep")) and "--from" not in line
}


@pytest.mark.parametrize("command", sorted(COMMANDS))
@pytest.mark.slow
def test_each_command_gets_as_far_as_its_estimate(study, command, capsys):
    Path("sweep.toml").write_text(blocks(PAGES["docs/sweeps.md"], "toml")[0])
    assert main([*shlex.split(command)[1:], "--estimate"]) == 0
    assert re.search(r"Nothing to play|Total +([\d,]+) (?s:.*)To play: \1 ", capsys.readouterr().out)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_a_file_and_a_heading(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = (CHECKOUT / page).parent / file if file else CHECKOUT / page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
