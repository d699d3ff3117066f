"""The report in a real browser. Enter in the search box centres a node, so tests know where to click."""

import re
from itertools import pairwise

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from benchmarks.models import in_symgraph, networks
from tests.helpers import need_program
from tests.printing.planted import convnet, fake_clocks, line_number, rnn, shuffled

QUIET = "gpu quic background-networking component-update sync".split()


@pytest.fixture(scope="module")
def browser():
    program = need_program("chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=[f"--disable-{name}" for name in QUIET])


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a report offline. The page must raise no error and ask for no other file."""
    page, faults, path = browser.new_page(offline=True), [], tmp_path / "report.html"
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: message.type != "error" or faults.append(message.text))
    page.on("request", lambda request: request.url == path.as_uri() or faults.append(request.url))

    def visit(thing, **options):
        sg.printing.report(thing, path, **options)
        page.goto(path.as_uri())
        return page

    yield visit
    page.close()
    assert not faults


def find(page, text):
    """Centre a node and clear the search. Returns where it is."""
    page.fill("#search", text)
    page.press("#search", "Enter")
    page.press("#search", "Escape")
    area = page.locator("canvas").bounding_box()
    return area["x"] + area["width"] / 2, area["y"] + area["height"] / 2


def click(page, x, y):
    page.mouse.click(x, y)
    return page.text_content("#panel h2")


def fill_at_centre(page):
    """The colour just inside the top of the centred node, once it is drawn."""
    return page.evaluate("""async () => {
        await new Promise(requestAnimationFrame);
        const canvas = document.querySelector("canvas");
        return [...canvas.getContext("2d").getImageData(canvas.width / 2, canvas.height / 2 - 14, 1, 1).data];
    }""")


def title(page):
    return page.text_content("#panel h2")


def results(page, query):
    page.fill("#search", query)
    return page.locator("#panel section .link").all_text_contents()


def listed(page, heading):
    """The rows under a heading of the panel."""
    return page.locator("#panel section", has=page.locator("h3", has_text=heading)).locator("div > button")


def in_sight(page):
    return page.evaluate("state.view.items.map((item) => item.label)")


def on_screen(page, label, across=0.0):
    """Where the first box is whose label holds this text. `across` goes from its middle, 0, to its right edge, 1."""
    return page.evaluate(
        """([label, across]) => {
            const item = state.view.items.find((item) => item.label.includes(label));
            const { x, y, scale } = state.view.camera, area = canvas.getBoundingClientRect();
            const right = (item.x + across * item.width / 2 - x) * scale;
            return [area.x + area.width / 2 + right, area.y + area.height / 2 + (item.y - y) * scale];
        }""",
        [label, across],
    )


def pixels(page, x, y, width=1):
    """The colours, with their opacity, of a short row of the canvas around a point of the window."""
    flat = page.evaluate(
        """async ([x, y, width]) => {
            await new Promise(requestAnimationFrame);
            return [...pen.getImageData(x - (width >> 1), y - canvas.getBoundingClientRect().y, width, 1).data];
        }""",
        [round(x), round(y), width],
    )
    return np.reshape(flat, (width, 4))


def fill_of(page, label):
    x, y = on_screen(page, label)
    return pixels(page, x, y - 14 * page.evaluate("state.view.camera.scale"))[0].tolist()


def test_click_search_pan_zoom_and_colour(visit, monkeypatch):
    fake_clocks(monkeypatch, {"log1p": 2})
    x, w = T.dmatrix("x"), sg.shared(np.ones((3, 3)), "w")
    soft = T.log(1 + T.dot(x, w))
    f = sg.function([x], T.sin(soft), profile=True)
    f(np.ones((2, 3)))
    page = visit(f, language="cuda")
    x, y = find(page, "log1p")
    assert "log1p" in click(page, x, y)
    details = page.text_content("#panel")
    for part in (
        "float64, matrix",
        "soft = T.log(1 + T.dot(x, w))",
        "T.sin(soft)",
        "elemwise_fusion",
        "2.00 ms per call",
    ):
        assert part in details
    page.click(".kernel summary")
    assert "__global__" in page.inner_text(".kernel pre")

    red, _, blue, _ = fill_at_centre(page)
    assert red > blue
    page.select_option("#colour", "device")
    red, _, blue, _ = fill_at_centre(page)
    assert blue > red

    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x - 250, y)
    page.mouse.up()
    assert click(page, x, y) == "After: 2 nodes" and "log1p" in click(page, x - 250, y)
    assert click(page, x - 250, y + 28) == "After: 2 nodes"
    page.mouse.move(x - 250, y)
    page.mouse.wheel(0, -500)
    fill_at_centre(page)
    assert "log1p" in click(page, x - 250, y + 28)

    page.keyboard.press("Escape")
    page.click("text=local_log1p (1)")
    assert page.inner_text(".after").startswith("log1p(")

    page.click("text=Before")
    page.fill("#search", "log1p")
    assert page.text_content("#panel h2") == "0 found"
    assert click(page, *find(page, "Elemwise{log")).startswith("Elemwise{log,")


def test_a_name_full_of_markup_stays_text(visit, monkeypatch):
    name = "</script></title><!-- <img src=x onerror=\"document.title='lost'\"> &lt; $data ${x} \\"
    x = T.dvector(name)
    f = sg.function([x], sg.scan(T.sin, outputs_info=T.log(1 + x), n_steps=2, name=name)[0], name=name, profile=True)
    fake_clocks(monkeypatch, {"Scan": 1})
    f(np.ones(1000))
    page = visit(f)
    assert name in page.text_content("#panel")
    assert click(page, *find(page, "Scan{")).endswith(f"Scan{{{name}}}")
    page.click("text=Open the body")
    assert "sin" in click(page, *find(page, "{sin"))
    page.click("text=After")
    assert click(page, *find(page, "<img")) == name == page.title() == page.text_content("h1")
    assert page.locator("img").count() == 0


def test_five_thousand_nodes(visit):
    h, layers = T.dvector("x"), []
    for k in range(1000):
        layers.append(h := T.tanh(h * T.dvector(f"w{k}")))
    for k, layer in enumerate(reversed(layers)):  # as in a gradient, arrows span the whole graph
        h = T.cos(h) * layer + h
        h.name = f"back{k}!"
    page = visit(h)
    assert page.text_content("#panel h2") == "Graph: 5000 nodes"
    assert 16 <= len(in_sight(page)) <= 100
    page.click("#unfold")
    assert len(in_sight(page)) > 6000
    page.fill("#search", "{tanh")
    assert page.text_content("#panel h2") == "1000 found" and page.locator("#panel .link").count() == 100
    page.click("text=Show more (900 left)")
    assert page.locator("#panel .link").count() == 200 and page.is_visible("text=Show more (800 left)")
    page.click("#fit")
    fill_at_centre(page)
    assert "add" in click(page, *find(page, "back777!")) and "back777!" in page.text_content("#panel")
    assert fill_at_centre(page)[3] == 255


def test_the_slowest_step_is_what_was_measured_and_its_nodes_share_it(visit, monkeypatch):
    fake_clocks(monkeypatch, {"erfc": 6100, "Conv": 3300, "Softmax": 600})
    page = visit(convnet(calls=3)[0])
    headings = page.locator("#panel h3").all_text_contents()
    assert headings[:3] == ["Time by line", "Time by op", "Slowest steps"] and "peak of memory" in headings[3]
    assert "10.0 s per call over 3 calls" in page.text_content("#panel") and "1 bind" in page.text_content("#panel")
    fused, convolution, _ = listed(page, "Slowest steps").all_text_contents()
    assert re.fullmatch(r"6\.10 s.*erfc.*WindowMax.*61\.0%.* of memory limit.*", fused) and "33.0%" in convolution
    listed(page, "Slowest steps").first.click()
    assert listed(page, "Nodes that share this time").count() == 3
    listed(page, "Nodes that share this time").first.click()
    assert page.text_content(".time") == "6.10 s per call (61.0%) over 3 calls, shared with 2 other nodes"
    page.click("#fit")
    assert fill_of(page, "erfc") == fill_of(page, "WindowMax") and fill_of(page, "erfc")[1] < fill_of(page, "Conv")[1]


def test_search_finds_bodies_lost_names_lines_and_rewrites(visit):
    f, _, recurrent = rnn()
    page = visit(f)
    assert "in Scan{rnn}" in results(page, "tanh")[0]
    assert re.fullmatch(r"\(absorbed recurrent\) Gemm in Scan\{rnn\}", results(page, "recurrent")[0])
    page.press("#search", "Enter")
    assert title(page) == "Gemm" and page.text_content("[aria-pressed=true]").startswith("Scan{rnn}")
    place = page.locator(".place").first.text_content()
    assert place == f"planted.py, line {line_number(recurrent)}"
    on_line = results(page, place)
    assert any("Gemm in Scan{rnn}" in row for row in on_line) and not any("tanh" in row for row in on_line)
    assert results(page, f"planted.py:{line_number(recurrent)}") == on_line
    assert results(page, place[:-1]) == []  # line 5 is not line 57
    assert re.search(r"absorbed driven.*Dot", "\n".join(results(page, "driven")[:2]))  # it left the loop

    page.click("text=After")
    page.fill("#search", "")
    page.press("#search", "Escape")
    rewrites = listed(page, "Rewrites").all_text_contents()
    assert any(name.startswith("merge") for name in rewrites) and any("in a loop" in name for name in rewrites)
    for name in rewrites:
        assert name in results(page, name.rpartition(" ")[0])


def test_exact_names_come_first_and_results_show_them(visit):
    x, w = T.dmatrix("x"), sg.shared(np.ones((2, 2)), "layout")
    early = T.dot(T.dot(x, w), w)
    early.name = "outer"
    last = T.dot(early, x)
    last.name = "out"
    page = visit(sg.function([x], T.dot(last, w)))
    assert results(page, "routine") and results(page, "out") == ["out #2 Dot", "outer #1 Dot", "output 0", "layout"]


def test_a_search_fades_all_but_matches_and_the_selected_nodes_neighbours(visit):
    page = visit(T.sqrt(T.cos(T.exp(T.sin(T.tanh(T.dvector("x")))))))

    def arrow_into(label):
        x, y = on_screen(page, label)
        row = pixels(page, x, y - 33 * page.evaluate("state.view.camera.scale"), width=9)
        return (row[:, 3] / 255 * (255 - row[:, 0])).sum()  # how much ink

    usual = arrow_into("sqrt")
    page.fill("#search", "{sin")
    page.press("#search", "Enter")
    assert [fill_of(page, label)[3] == 255 for label in ("tanh", "sin", "exp", "cos")] == [True, True, True, False]
    assert arrow_into("sqrt") < usual / 2 < usual < arrow_into("exp")


def test_the_place_is_in_the_url_and_there_are_ways_back(visit):
    def outer(h):
        return sg.scan(lambda g: T.sin(T.exp(g)), outputs_info=T.cos(h), n_steps=2, name="inner")[0][-1]

    x = T.dvector("x")
    page = visit(sg.function([x], sg.scan(outer, outputs_info=x, n_steps=2, name="outer")[0]))
    page.mouse.dblclick(*on_screen(page, "Scan{outer}"))
    page.mouse.click(*on_screen(page, "Scan{inner}", across=0.92))
    assert title(page).startswith("Inside Scan{inner}")
    fused = click(page, *on_screen(page, "sin"))
    page.reload()
    assert title(page) == fused

    page.click("text=Before")
    assert title(page) == "Elemwise{sin,no_inplace}"
    page.click("text=After")
    assert title(page) == fused
    page.click("nav >> text=Scan{outer}")
    assert title(page) == "Scan{inner}"
    page.go_back()
    assert title(page) == fused
    for _ in range(3):  # the two tabs, and then the selection
        page.go_back()
    assert title(page).startswith("Inside Scan{inner}")
    page.keyboard.press("Escape")
    assert title(page) == "Scan{inner}"

    page.goto(page.url.partition("#")[0] + "#view=99&at=n-1&list=line:0&folds=x&colour=time")
    assert title(page).startswith("After")


def test_gpt2_opens_as_a_few_dozen_readable_boxes_that_expand(visit):
    weights = {
        name: T.TensorType("float32", [False] * len(shape))(name) for name, shape in networks.gpt2_shapes().items()
    }
    with sg.change_flags(floatX="float32", device="cpu"):
        page = visit(networks.gpt2(in_symgraph.Adapter("cpu"), weights, T.lmatrix("ids")))
    start = in_sight(page)
    assert 24 <= len(start) <= 36 and sum(label.startswith("qkv = linear(") for label in start) == 6
    assert page.evaluate("state.view.camera.scale") > 0.6
    assert all(0 < x < 850 and 40 < y < 720 for x, y in (on_screen(page, label) for label in start))

    assert click(page, *on_screen(page, "qkv = linear(")).startswith("qkv = linear(")
    assert "built in _gpt2_logits" in page.text_content("#panel")
    page.click("#panel >> text=Unfold")
    assert any(label.startswith("return xp.layer_norm(") for label in in_sight(page))
    page.reload()
    assert any(label.startswith("return xp.layer_norm(") for label in in_sight(page))
    page.go_back()
    assert in_sight(page) == start
    assert "Softmax" in click(page, *find(page, "softmax"))  # a result opens the folds around it
    page.click("#fold")
    assert in_sight(page) == start


def test_a_gpu_function_opens_with_its_fallbacks_and_transfers(visit, gpu):
    x = T.fvector("x")
    hs, _ = sg.scan(lambda h: shuffled(T.cos(h)), outputs_info=T.exp(x), n_steps=2, name="stuck")
    page = visit(sg.function([x], T.sin(hs)))
    loop, culprit = listed(page, "Fell back to the host").all_text_contents()
    assert loop.endswith("Scan{stuck}") and culprit == f"{shuffled} in Scan{{stuck}}"
    assert listed(page, "Transfers").count() == 4 and "transfer" in page.text_content("#legend")
    upload, download, device, host = (fill_of(page, name) for name in ("GpuFromHost", "HostFromGpu", "sin", "Scan"))
    assert upload == download and len({tuple(upload), tuple(device), tuple(host)}) == 3
    listed(page, "Fell back to the host").last.click()
    assert "It keeps #" in page.text_content(".note")


def test_in_a_layout_arrows_point_down_and_nothing_overlaps(visit):
    sources = [sorted({k // 2, k // 3, k - 5}) if k > 4 and k % 7 else [] for k in range(200)]
    widths = [40 + 9 * (k % 11) for k in range(200)]
    placed = visit(T.dvector()).evaluate("([sources, widths]) => layout(sources, widths)", [sources, widths])
    rows, centres, lanes = placed["rows"], placed["centres"], placed["lanes"]
    assert all(rows[j] < rows[k] for k in range(200) for j in sources[k])
    spans = [(rows[k], centres[k] - widths[k] / 2, centres[k] + widths[k] / 2) for k in range(200)]
    spans = sorted(spans + [(rows[k] + 1 + n, x, x) for k in range(200) for n, x in enumerate(lanes[k])])
    assert len(spans) > 200 and all(a[0] < b[0] or a[2] < b[1] for a, b in pairwise(spans))
