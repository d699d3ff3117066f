from xml.etree import ElementTree

import networkx
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.printing import pydotprint, to_networkx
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
