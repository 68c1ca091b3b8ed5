"""The HTML report, in a real browser where there is one, and the command line that writes it."""

import os
import re
import shutil
import subprocess
import sys
import xml.dom.minidom

import pytest

import braze
from braze import debug, nn
from braze.debug import drawing
from braze.runtime import realize, settings

pytestmark = pytest.mark.skipif(settings.backend != "llvm", reason="it looks at the LLVM backend's kernels")
needs_graphviz = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")

HOSTILE = '<img src=x onerror="alert(1)">&lt;\\N"'
SCRIPT = """
import torch
layer, x = torch.nn.Linear(16, 16), torch.rand(8, 16)
torch.realize(*layer.parameters())
y = layer(x).tanh()  # </pre></template></script><script>alert(2)</script>
y.square().sum().backward()
torch.optim.SGD(layer.parameters(), 0.1).step()
print(y.max().item() < 1)
"""


def command(folder, *arguments, **environment):
    line = [sys.executable, "-m", "braze", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, cwd=folder, env=os.environ | environment)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if program is None:
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-quic"])


@pytest.fixture
def visit(browser):
    """Opens a report, and fails the test if the page errs, shows a dialog or fetches anything."""
    page, faults = browser.new_page(viewport={"width": 1400, "height": 900}), []
    page.set_default_timeout(120_000)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: request.is_navigation_request() or faults.append(request.url))

    def open_report(path):
        page.goto(path.as_uri())
        return page

    yield open_report
    page.close()
    assert faults == []


@needs_graphviz
def test_a_scripts_report_can_be_explored_and_its_text_stays_text(visit, tmp_path):
    script = tmp_path / f"{HOSTILE}.py"
    script.write_text(SCRIPT)
    result = command(tmp_path, "run", "--report", "out.html", "--check", script, BRAZE_TIER="fused")
    assert (result.returncode, result.stdout) == (0, "True\n"), result.stderr
    assert re.search(r"braze: [1-9]\d* kernel runs agree", result.stderr)

    page = visit(tmp_path / "out.html")
    assert (
        page.title() == script.name
        and page.locator("img").count() == 0
        and page.locator("script").count() == 1
    )
    page.locator(".realizes tr", has_text="an optimizer's step").locator("a").click()
    plan = page.locator(".plan:visible")
    assert plan.locator(".cluster").count() == plan.locator(".kernels tbody tr").count() > 1
    backward = plan.locator(".node.backward").all_text_contents()
    assert backward and all("_backward" in text or "seed" in text for text in backward)

    node = plan.locator(".node:not(.backward)", has_text="tanh").first
    assert f"{script.name}:5" in node.text_content()
    node.click()
    kernel = plan.locator("article:visible")
    assert SCRIPT.splitlines()[4] in kernel.locator(".lines").inner_text()
    assert re.search(r"[um]s\s+[\d.]+ GFLOP/s", plan.locator("tr.chosen").inner_text())
    for view, expected in (("IR", "= tanh("), ("Source", "define "), ("Assembly", "kernel:")):
        kernel.get_by_role("button", name=view).click()
        assert expected in kernel.locator("pre:visible").inner_text()

    fusing = plan.locator("details", has=page.locator("b", has_text="fuse"))
    fusing.locator("summary").first.click()
    assert any("dot_" in text and "tanh" in text for text in fusing.locator("pre ins").all_inner_texts())
    assert not any("dot_" in text and "tanh" in text for text in fusing.locator("pre del").all_inner_texts())
    page.select_option("header select", index=1)
    page.wait_for_selector("section.plan:nth-of-type(2):visible")


@needs_graphviz
def test_the_picture_of_a_deep_transformer_stays_narrow_and_follows_the_table(visit, tmp_path):
    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.0, batch_first=True)
    model = nn.TransformerEncoder(layer, 12).requires_grad_(False)
    braze.realize(*model.parameters())
    page = visit(debug.report(model(braze.rand(1, 8, 16)), path=tmp_path / "deep.html"))
    rows = page.locator(".kernels tbody tr")
    assert rows.count() > 2 * drawing.DETAILED_STEPS
    rows.last.click()
    pane, cluster, whole = (page.locator(x).bounding_box() for x in (".picture", ".cluster.chosen", "svg"))
    assert pane["y"] <= cluster["y"] < pane["y"] + pane["height"] and whole["width"] < 2 * pane["width"]
    page.locator("th", has_text="time").click()
    order = [float(x.get_attribute("data-order")) for x in page.locator(".kernels td:nth-child(5)").all()[:9]]
    assert order == sorted(order)


def test_without_graphviz_the_rest_works_and_the_page_says_what_to_install(visit, tmp_path, monkeypatch):
    x = braze.rand(4, 4).realize()
    monkeypatch.setenv("PATH", str(tmp_path))
    page = visit(debug.report(x.cumsum(0).exp(), path=tmp_path / "plain.html"))
    assert "install Graphviz" in page.locator("figure").inner_text()
    page.locator(".kernels tbody tr").last.click()
    assert "scan kernels have loops of their own" in page.locator("article:visible").inner_text()
    assert "install Graphviz" in debug.graph(x + 1)._repr_mimebundle_()["text/plain"]


def test_a_report_leaves_its_tensors_pending_and_their_inputs_whole(tmp_path):
    x = braze.ones(8).realize()
    x.mul_(3)
    before = debug.dump(x)
    text = debug.report(x, path=tmp_path / "out.html").read_text()
    assert "GB/s" in text and "~test_report.py" in text and "A line marked ~" in text
    assert debug.dump(x) == before and x.tolist() == [3] * 8
    assert "Nothing was pending" in debug.report(x, path=tmp_path / "out.html").read_text()


@pytest.mark.usefixtures("fused")
def test_a_report_on_work_that_fails_says_so(tmp_path):
    picked = braze.ones(4)[braze.arange(6)]
    assert "index 5 is out of bounds" in debug.report(picked, path=tmp_path / "out.html").read_text()
    with pytest.raises(TypeError, match="expected tensors, not str"):
        debug.report(picked, "out.html")
    del picked
    realize.settle()


@needs_graphviz
def test_a_graph_shows_as_a_picture_in_a_notebook():
    graph = debug.graph(braze.rand(3).realize().exp())
    graph.add_node(HOSTILE + "\0")
    picture = xml.dom.minidom.parseString(graph._repr_mimebundle_()["image/svg+xml"])
    labels = {text.firstChild.data for text in picture.getElementsByTagName("text")}
    assert labels == {"parameter", "exp", "float32[3]", HOSTILE + "?"}


def test_the_report_is_written_when_the_script_fails_and_its_options_are_the_scripts(tmp_path):
    source = "import os, sys, torch\nos.chdir('/')\nprint(torch.ones(2).sum().item(), sys.argv[1:])\n1 / 0"
    (tmp_path / "script.py").write_text(source)
    result = command(tmp_path, "run", "--report", "out.html", "script.py", "--report", "--", "-h")
    assert (result.returncode, result.stdout) == (1, "2.0 ['--report', '--', '-h']\n")
    assert "ZeroDivisionError" in result.stderr and "item() reads" in (tmp_path / "out.html").read_text()


@pytest.mark.parametrize(("page", "complaint"), [("absent/out.html", "can't write"), ("a.py", "overwrite")])
def test_a_bad_report_path_is_refused_before_the_script_runs(page, complaint, tmp_path):
    for name in ("a.py", "b.py"):
        (tmp_path / name).write_text("print('ran')")
    result = command(tmp_path, "run", "--report", page, "b.py")
    assert (result.returncode, result.stdout) == (2, "") and complaint in result.stderr
    assert (tmp_path / "a.py").read_text() == "print('ran')"


def test_info_and_clearing_the_cache(tmp_path):
    cache = tmp_path / "cache"
    cache.mkdir()
    for name in ("0" * 64, "f" * 64, "notes.txt"):
        (cache / name).write_bytes(bytes(1 << 19))
    info = command(tmp_path, "info", BRAZE_CACHE_DIR=str(cache), OMP_NUM_THREADS="3").stdout
    facts = dict(re.split(r"  +", line, maxsplit=1) for line in info.splitlines())
    assert (facts["braze"], facts["threads"]) == (braze.__version__, "3") and facts["CPU features"]
    assert facts["cache"].startswith("2 entries, 1.0 of") and facts["GPU"]
    assert "removed 2 entries" in command(tmp_path, "cache", "clear", BRAZE_CACHE_DIR=str(cache)).stdout
    assert os.listdir(cache) == ["notes.txt"]
