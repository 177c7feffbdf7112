import html
import json
import re
import subprocess
from html.parser import HTMLParser

import pytest

import partita as pt
from tests.explain.test_explanation import ROWS, layers
from tests.frontends.onnx.oracle import floats, parse

NAME = "</title></text></svg></style><img src=x onerror=alert(1)><script>\"'&amp; é\x07"
SHOWN = NAME.replace("\x07", r"\x07")

MEASURE = """<script>
const boxes = [...document.querySelectorAll(".box")].map(box => ({
  frame: box.querySelector("rect").getBoundingClientRect(),
  texts: [...box.querySelectorAll("text")].map(text => text.getBoundingClientRect()),
}));
const picture = document.querySelector("svg").getBoundingClientRect();
const overflow = document.documentElement.scrollWidth - window.innerWidth;
document.body.textContent = JSON.stringify({boxes, picture, overflow});
</script>"""


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)

    def count(self, style):
        return sum(style in own.get("class", "").split() for _, own in self.elements)


def oddly_named():
    model = parse("g (float[n, 4] x) => (float[n, 4] y) { y = Relu(x) }")
    graph = model.graph
    graph.name = graph.node[0].name = graph.input[0].name = graph.node[0].input[0] = NAME
    graph.input[0].type.tensor_type.shape.dim[0].dim_param = NAME
    return pt.compile(model).explain(floats(2, 4))


def assert_inert(page):
    assert not {tag for tag, _ in page.elements} & {"script", "img", "link", "a", "iframe"}
    names = {name for _, attributes in page.elements for name in attributes}
    assert not any(name.startswith("on") or name in ("src", "href") for name in names)
    assert not any("url(" in text or "@import" in text for text in page.texts)
    assert SHOWN in page.texts and f'Relu at node "{SHOWN}"' in page.texts


def test_names_stay_text_and_nothing_is_loaded():
    explanation = oddly_named()
    assert explanation.html().isascii()
    assert_inert(Page(explanation.html()))
    assert_inert(Page(explanation._repr_html_()))


def test_a_notebook_gets_styles_that_reach_nothing_else():
    fragment = oddly_named()._repr_html_()
    selectors = re.findall(r"([^{};]+)\{", re.search("<style>(.*?)</style>", fragment, re.S)[1])
    parts = [part.strip() for selector in selectors for part in selector.split(",")]
    assert parts and all(part.startswith((".partita", "@media")) for part in parts)
    assert fragment.startswith("<div") and " id=" not in fragment


def test_thirty_layers_are_drawn_once_with_an_arrow_into_the_next():
    page = Page(pt.compile(layers(30), inputs=[ROWS]).explain().html())
    assert [page.count(style) for style in ("box", "port", "layers", "carried")] == [4, 4, 1, 1]


def in_chromium(text, folder):
    (path := folder / "page.html").write_text(text)
    command = ["chromium", "--headless", "--no-sandbox", f"--user-data-dir={folder}/profile"]
    command += ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    command += ["--window-size=1100,900", "--dump-dom", path.as_uri()]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=600).stdout


@pytest.mark.slow
def test_chromium_takes_the_names_as_text(tmp_path):
    assert_inert(Page(in_chromium(oddly_named().html(), tmp_path)))


@pytest.mark.slow
def test_in_chromium_thirty_layers_fit_a_screen_and_no_text_leaves_its_box(tmp_path):
    long = pt.Spec(("the_number_of_rows_" * 8, 64))
    explanation = pt.compile(layers(30), inputs=[long]).explain(floats(3, 64))
    shown = in_chromium(f"<!doctype html>{explanation._repr_html_()}{MEASURE}", tmp_path)
    seen = json.loads(html.unescape(re.search("<body>(.*)</body>", shown, re.S)[1]))
    assert seen["picture"]["height"] < 600 and seen["overflow"] <= 0 and len(seen["boxes"]) == 4
    for above, below in zip(seen["boxes"], seen["boxes"][1:], strict=False):
        assert above["frame"]["bottom"] < below["frame"]["top"]
    for box in seen["boxes"]:
        frame, (name, type, *_) = box["frame"], box["texts"]
        assert name["right"] < type["left"] and name["height"] >= 11
        for text in box["texts"]:
            assert frame["left"] < text["left"] and text["right"] < frame["right"]
            assert frame["top"] < text["top"] and text["bottom"] < frame["bottom"]
