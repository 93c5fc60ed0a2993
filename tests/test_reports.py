"""A report as its reader meets it: made from hostile text, opened in a browser, and rebuilt elsewhere."""

import json
import os
import shutil
import subprocess

import pytest

import llmgames as lg
from command import contents, empty_study, error_outputs, llmgames
from server import Server, answer, seeded_move

KEY = "sk-made-up-0123456789"
SCRIPT = "<script>document.title='ran'</script><img src=x onerror=\"document.title='ran'\">"
NAME = "=../_a$b$%"


def script(request):
    # A careless proxy echoes the key back.
    content = f"<think>{SCRIPT} {request.headers['authorization']}</think>{seeded_move(request)}"
    return answer(request, content, model=SCRIPT)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = empty_study(tmp_path_factory.mktemp("study") / "a study")
    (folder / "mine.txt").write_text(f"Play R, P or S for $1 or $2. {SCRIPT}")
    # A kernel of the user's, under the usual name, that cannot run anything.
    kernel = folder.parent / "kernels/python3"
    kernel.mkdir(parents=True)
    (kernel / "kernel.json").write_text(json.dumps({"argv": ["false"], "display_name": "Other", "language": "python"}))
    with Server(script) as server, pytest.MonkeyPatch.context() as environment:
        environment.setenv("MY_KEY", KEY)
        environment.setenv("JUPYTER_PATH", str(folder.parent))
        settings = {"api_key_env": "MY_KEY", "system": SCRIPT, "prompts": "mine.txt,P2", "rounds": 6, "size": "quick"}
        pairs = [word for pair in settings.items() for word in ("-p", *pair)]
        result = llmgames("run", "01", "02", f"--model={NAME}", "--base-url", server.url, *pairs, cwd=folder)
    (folder / "terminal.log").write_text(result.stdout + result.stderr, "utf-8")
    return folder


def test_the_key_is_in_no_file_or_message(study):
    assert not [path for path, content in contents(study).items() if KEY.encode() in content]
    replies = lg.responses(study)
    assert replies["reply"].str.contains("Bearer [key]", regex=False).all()
    assert KEY not in replies.to_csv()


def test_a_report_holds_no_path_of_this_computer_and_nothing_lands_outside_it(study):
    assert not [path for path, content in contents(study / "reports").items() if str(study).encode() in content]
    assert {path.name for path in study.iterdir()} == {"notebooks", "data", "reports", "mine.txt", "terminal.log"}


def test_every_table_and_figure_is_written_in_both_forms(study):
    stems = {kind: {p.stem for p in (study / "reports").glob(f"*.{kind}")} for kind in ("csv", "tex", "png", "pdf")}
    assert stems["csv"] == stems["tex"] >= {"table1", "table2"}
    assert stems["png"] == stems["pdf"] != set()


def test_a_copied_report_rebuilds_the_same_tables_with_the_server_stopped(study, tmp_path):
    elsewhere = empty_study(tmp_path / "referee")
    sent = shutil.copytree(study / "reports", tmp_path / "sent")
    (sent / "01_one_shot_rps.ipynb").write_text("not a notebook, and never run")
    llmgames("run", "--from", sent, cwd=elsewhere)
    assert contents(elsewhere / "reports", "*.csv") == contents(study / "reports", "*.csv")
    assert len(lg.responses(sent)) == len(lg.responses(study))


def test_a_report_cannot_make_a_rebuild_read_other_files(study, tmp_path):
    sent = shutil.copytree(study / "reports", tmp_path / "sent")
    manifest = json.loads((sent / "run.json").read_bytes())
    manifest["notebooks"]["01_one_shot_rps"]["prompts"] = [str(study / "mine.txt")]
    (sent / "run.json").write_text(json.dumps(manifest))
    assert "There is no file" in llmgames("run", "--from", sent, cwd=study, succeeds=False).stderr


# The page is copied without its security policy, so that escaping alone is on trial, and with this at its end.
INSPECT = """<script>addEventListener("load", () => document.body.replaceChildren(JSON.stringify({
    title: document.title,
    scripts: document.scripts.length - 1,
    fetched: performance.getEntriesByType("resource").map(entry => entry.name),
    sources: [...document.querySelectorAll("[src], link")].map(e => (e.src || e.href).slice(0, 5)),
    images: [...document.images].map(image => image.naturalWidth > 0 && image.alt.length > 20),
    links: [...document.links].map(link => link.getAttribute("href")).filter(href => href[0] != "#"),
    overflows: document.documentElement.scrollWidth > innerWidth,
    unfolded: document.querySelectorAll("details.code[open]").length,
})))</script>"""


@pytest.mark.parametrize("page", ["index", "01_one_shot_rps", "02_repeated_rps"])
def test_a_page_is_whole_and_inert_in_a_browser(study, tmp_path, page):
    browser = shutil.which("chromium") or pytest.skip("needs chromium on PATH")
    html = (study / f"reports/{page}.html").read_text("utf-8")
    assert "default-src 'none'" in html
    (tmp_path / "page.html").write_text(html.replace("Content-Security-Policy", "none") + INSPECT, "utf-8")
    flags = ["--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking", "--disable-sync"]
    flags += ["--disable-component-update", "--disable-quic", "--window-size=500,900", f"--user-data-dir={tmp_path}/u"]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [browser, *flags, "--dump-dom", (tmp_path / "page.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120).stdout
    seen = json.loads(dom.rpartition("<body>")[2].partition("</body>")[0])

    assert seen["title"] != "ran"
    assert (seen["scripts"], seen["fetched"], set(seen["sources"])) == (0, [], {"data:"})
    assert set(seen["images"]) == {True}
    assert {(study / "reports" / link).is_file() for link in seen["links"]} == {True}
    assert (seen["overflows"], seen["unfolded"]) == (False, 0)
    assert "Another model" in html
    if page != "index":
        assert not error_outputs(study / f"reports/{page}.ipynb")
        assert "&lt;script&gt;" in html
