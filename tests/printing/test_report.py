"""The report in a real browser. Enter in the search box centres a node, so tests know where to click."""

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from tests.helpers import need_program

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


def test_click_search_pan_zoom_and_colour(visit):
    x, w = T.dmatrix("x"), sg.shared(np.ones((3, 3)), "w")
    soft = T.log(1 + T.dot(x, w))
    f = sg.function([x], T.sin(soft), profile=True)
    f(np.ones((2, 3)))
    page = visit(f, language="cuda")
    x, y = find(page, "log1p")
    assert "log1p" in click(page, x, y)
    details = page.text_content("#panel")
    for part in "float64, matrix", "soft = T.log(1 + T.dot(x, w))", "T.sin(soft)", "elemwise_fusion", " ms (":
        assert part in details
    page.click(".kernel summary")
    assert "__global__" in page.inner_text(".kernel pre")

    red, _, blue, _ = fill_at_centre(page)
    assert blue > red
    page.select_option("#colour", "time")
    red, _, blue, _ = fill_at_centre(page)
    assert red > blue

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


def test_a_name_full_of_markup_stays_text(visit):
    name = "</script></title><!-- <img src=x onerror=\"document.title='lost'\"> &lt; $data ${x} \\"
    x = T.dvector(name)
    page = visit(sg.function([x], sg.scan(T.sin, outputs_info=T.log(1 + x), n_steps=2, name=name)[0], name=name))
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
    page.fill("#search", "{tanh")
    assert page.text_content("#panel h2") == "1000 found" and page.locator("#panel *").count() < 200
    page.click("#fit")
    fill_at_centre(page)
    assert "add" in click(page, *find(page, "back777!")) and "back777!" in page.text_content("#panel")
    assert fill_at_centre(page)[3] == 255
