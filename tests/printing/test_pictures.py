from itertools import pairwise
from xml.etree import ElementTree

import networkx
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.printing import pydotprint, to_networkx
from symgraph.printing.layout import layout
from tests.helpers import need_program


def words(svg):
    return [element.text for element in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


def test_networkx():
    x = T.dvector("x")
    y = T.dot(x, x)
    graph = to_networkx(y)
    assert list(networkx.topological_sort(graph)) == [x, y.owner, y] and graph.graph["outputs"] == [y]
    assert list(graph[x][y.owner]) == [0, 1]
    assert graph.nodes[y.owner] == {"kind": "op", "label": "Dot", "line": y.owner.line, "device": "cpu"}
    assert graph.nodes[x]["kind"] == "input" and graph.nodes[x]["type"] == x.type


@pytest.mark.parametrize("name", ['"]; a -> b [label="', "<b>&amp;{x|y}</b>", "\\N \\l ends in \\", "größe 数"])
def test_a_name_stays_text_in_dot(name):
    need_program("dot")
    assert name in words(pydotprint(T.exp(T.dvector(name)), format="svg", return_image=True))


def test_control_characters_are_spelt_out():
    need_program("dot")
    assert "a\\x00\\n\\ud800" in words(T.dvector("a\0\n\ud800")._repr_svg_())


def test_files_bodies_and_notebooks(tmp_path, monkeypatch):
    need_program("dot")
    start = T.dvector("start")
    f = sg.function([start], sg.scan(T.sin, outputs_info=start, n_steps=3)[0])
    pydotprint(f, tmp_path / "f", var_with_name_simple=True)
    pydotprint(f, tmp_path / "f.svg")
    assert (tmp_path / "f.png").read_bytes().startswith(b"\x89PNG")
    assert "carry 0" not in (tmp_path / "f.svg").read_text() and "carry 0" in f._repr_svg_()
    with pytest.raises(RuntimeError, match="could not draw"):
        pydotprint(f, tmp_path / "f.nonsense")
    monkeypatch.setenv("PATH", "")
    assert f._repr_svg_() is None
    with pytest.raises(RuntimeError, match="needs Graphviz"):
        pydotprint(f, tmp_path / "f.svg")


def test_in_a_layout_arrows_point_down_and_nothing_overlaps():
    sources = [[k // 2, k // 3, k - 5] if k > 4 and k % 7 else [] for k in range(200)]
    widths = [40 + 9 * (k % 11) for k in range(200)]
    rows, centres, lanes = layout(sources, widths)
    assert all(rows[j] < rows[k] for k in range(200) for j in sources[k])
    spans = [(rows[k], centres[k] - widths[k] / 2, centres[k] + widths[k] / 2) for k in range(200)]
    spans = sorted(spans + [(rows[k] + 1 + n, x, x) for k in range(200) for n, x in enumerate(lanes[k])])
    assert len(spans) > 200 and all(a[0] < b[0] or a[2] < b[1] for a, b in pairwise(spans))
