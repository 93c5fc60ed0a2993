"""A report as its reader meets it: made from hostile text, opened in a browser, and rebuilt elsewhere."""

import json
import re
import shutil
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urldefrag, urlsplit
from urllib.request import url2pathname

import pandas as pd
import pytest

import llmgames as lg
from command import contents, empty_study, error_outputs, llmgames, typeset, write_notebook
from server import Server, answer, seeded_move

pytestmark = pytest.mark.slow
KEY = "sk-made-up-0123456789"
SCRIPT = "<script>document.title='ran'</script><img src=x onerror=\"document.title='ran'\">"
NAME = "=../_a$b$%"
PAGES = [
    "index",
    *(f"{name}{part}" for name in ("01_one_shot_rps", "02_repeated_rps", "own #1") for part in ("", ".prompts")),
]
OWN_DESIGN = """import llmgames as lg
study = lg.Study(globals())
def make(order):
    prompt = lg.Prompt("Think of R, P and S in the order {{ order }}.", values={"order": order}, then=["R, P or S?"])
    return lg.Experiment(lg.Game("pick", ["R", "P", "S"]), [study.model], prompt, matches=3)
design = lg.cross(make, order=["up", "down"])
"""
OWN_CELLS = [
    'moves = study.play(design)\ncounts = moves.groupby("order").size().to_frame("dressed count")',
    'study.table("counts", counts, "Moves by order.")',
    "replies = lg.responses(study.root, design)[['reply', 'served_model', 'settings']]\nreplies",
    "replies.head(1).style",
    "counts.plot.bar()",
    "counts.plot.barh().figure",
    'study.figure("area", counts.plot.area(), "The number of moves for each order.")',
]


def script(request):
    # A careless proxy echoes the key back.
    content = f"<think>{SCRIPT} {request.headers['authorization']}</think>{seeded_move(request)}"
    return answer(request, content, model=SCRIPT)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = empty_study(tmp_path_factory.mktemp("study") / "a study")
    (folder / "mine.txt").write_text(f"Play R, P or S for $1 or $2. {SCRIPT}")
    write_notebook(folder / "notebooks/own #1.ipynb", "model = base_url = root = out = None", OWN_DESIGN, *OWN_CELLS)
    # A kernel of the user's, under the usual name, that cannot run anything.
    kernel = folder.parent / "kernels/python3"
    kernel.mkdir(parents=True)
    (kernel / "kernel.json").write_text(json.dumps({"argv": ["false"], "display_name": "Other", "language": "python"}))
    with Server(script) as server, pytest.MonkeyPatch.context() as environment:
        environment.setenv("MY_KEY", KEY)
        environment.setenv("JUPYTER_PATH", str(folder.parent))
        settings = {"api_key_env": "MY_KEY", "system": SCRIPT, "prompts": "mine.txt,P2", "rounds": 6, "size": "quick"}
        pairs = [word for pair in settings.items() for word in ("-p", *pair)]
        result = llmgames(
            "run",
            "01",
            "02",
            "own #1",
            f"--model={NAME}",
            "--base-url",
            server.url,
            "--out=reports",
            *pairs,
            cwd=folder,
        )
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
    llmgames("run", "--from", sent, sent / "own #1.ipynb", "--out=reports", cwd=elsewhere)
    assert contents(elsewhere / "reports", "*.csv") == contents(study / "reports", "*.csv")
    assert len(lg.responses(sent)) == len(lg.responses(study))


def test_a_report_cannot_make_a_rebuild_read_other_files(study, tmp_path):
    sent = shutil.copytree(study / "reports", tmp_path / "sent")
    manifest = json.loads((sent / "run.json").read_bytes())
    manifest["notebooks"]["01_one_shot_rps"]["prompts"] = [str(study / "mine.txt")]
    (sent / "run.json").write_text(json.dumps(manifest))
    assert "There is no file" in llmgames("run", "--from", sent, cwd=study, succeeds=False).stderr


def test_every_table_names_its_model_and_fits_an_articles_page(study, tmp_path):
    tables = list((study / "reports").glob("*.tex"))
    unnamed = {path.stem for path in tables if NAME not in path.with_suffix(".csv").read_text("utf-8")}
    assert unnamed == set()
    assert all(r"\caption{" in shutil.copyfile(path, tmp_path / path.name).read_text("utf-8") for path in tables)
    assert typeset(tmp_path, [rf"\input{{{path.stem}}}\clearpage" for path in tables]) == []


def test_the_methods_cover_every_notebook(study):
    methods = (study / "reports/methods.txt").read_text("utf-8")
    studies = dict(part.split("\n", 1) for part in re.split("(?m)^# ", methods)[1:])
    assert list(studies) == ["01_one_shot_rps", "02_repeated_rps", "own #1"]
    assert "2 matches of 6 rounds" in studies["02_repeated_rps"]
    assert "gave 12 replies" in studies["own #1"] and "order=down | " in studies["own #1"]
    assert [studies[name].count("Intervals of shares are") for name in studies] == [1, 1, 0]
    assert "Strategies were fitted" not in methods


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    program = shutil.which("chromium") or pytest.skip("needs chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


@pytest.fixture
def tab(browser):
    # With the pages' security policy off, escaping alone is on trial.
    with browser.new_context(bypass_csp=True, offline=True, viewport={"width": 1280, "height": 800}) as context:
        yield context.new_page()


def visit(tab, study, page):
    tab.goto((study / f"reports/{page}.html").as_uri())


@pytest.mark.parametrize("page", PAGES)
def test_a_page_is_whole_and_inert_even_on_a_phone(study, tab, page):
    fetched = []
    tab.on("request", lambda request: fetched.append(request.url))
    tab.set_viewport_size({"width": 360, "height": 700})
    visit(tab, study, page)
    assert "default-src 'none'" in tab.content()
    assert (tab.title() != "ran", tab.locator("script").count(), fetched) == (True, 0, [tab.url])
    assert tab.evaluate("[...document.images].every(image => image.naturalWidth > 0 && image.alt.length > 20)")
    assert tab.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert "<script>document.title" in tab.text_content("main")


def test_every_link_leads_somewhere_and_every_file_can_be_reached(study, tab):
    links, anchors = set(), set()
    for page in PAGES:
        visit(tab, study, page)
        links |= set(tab.evaluate("[...document.links].map(link => link.href)"))
        anchors |= set(
            tab.evaluate("[...document.querySelectorAll('[id]')].map(e => new URL('#' + e.id, location).href)")
        )
    links = {unquote_id(link) for link in links if link.startswith("file:")}
    assert {link for link in links if urldefrag(link).fragment} <= set(map(unquote_id, anchors))
    reached = {Path(url2pathname(urlsplit(link).path)).relative_to(study / "reports") for link in links}
    assert reached == {path for path in contents(study / "reports") if not re.match(r"inputs|run.json|\.", str(path))}


def unquote_id(link):
    address, fragment = urldefrag(link)
    return f"{address}#{unquote(fragment)}"


def test_a_download_is_the_file_itself(study, tab):
    with served(study / "reports") as address:
        tab.context.set_offline(False)
        tab.goto(f"{address}/01_one_shot_rps.html")
        assert tab.locator("a[download]").count() > 10
        for link in tab.locator("a[download]").all():
            with tab.expect_download() as download:
                link.click()
            assert download.value.path().read_bytes() == (study / "reports" / link.get_attribute("href")).read_bytes()
            tab.wait_for_timeout(150)  # a browser drops downloads that come faster than ten a second


@contextmanager
def served(folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_the_first_screen_warns_names_the_model_and_leads_to_a_raw_reply(study, tab):
    visit(tab, study, "index")
    assert "quick run" in tab.locator("main p").first.inner_text()
    assert NAME in tab.locator("h1").inner_text()
    assert tab.locator(".answers li b").first.bounding_box()["y"] < 400
    assert NAME in tab.locator(".finding").first.inner_text()

    claim = tab.locator("details.rule").first
    claim.locator("summary").click()
    assert pd.read_csv(study / "reports/verdicts1.csv")["rule"][0] in claim.inner_text()
    claim.get_by_role("link", name="Transcripts").click()
    tab.wait_for_url("**/01_one_shot_rps.prompts.html")
    tab.get_by_text("P2, one-shot", exact=True).click()
    first = lg.responses(study).query("prompt == 'P2' and sample == 'table-1'").iloc[0]
    said = tab.locator(".talk:nth-of-type(2) pre:visible").all_text_contents()
    assert lg.rebuild_prompt(first, study) in said and first["reply"] in said


def test_a_page_shows_each_thing_once_and_its_code_at_one_switch(study, tab):
    visit(tab, study, "own #1")
    assert not error_outputs(study / "reports/own #1.ipynb")
    assert (tab.locator("th", has_text="dressed count").count(), tab.locator("img").count()) == (1, 3)
    assert tab.locator(".shown table").count() == 2
    assert tab.locator(".code:visible").count() == 0
    tab.get_by_label("Show the code").check()
    assert tab.locator(".code:visible").count() == tab.locator(".code").count() > len(OWN_CELLS)


def test_what_is_folded_prints(study, tab):
    visit(tab, study, "index")
    folded = tab.locator("details p", has_text="We used llmgames").first
    assert not folded.evaluate("paragraph => paragraph.checkVisibility()")
    tab.emulate_media(media="print")
    assert folded.evaluate("paragraph => paragraph.checkVisibility()")
