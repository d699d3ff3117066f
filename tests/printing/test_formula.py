import symgraph as sg
import symgraph.tensor as T
from tests.helpers import same


def test_pp():
    m, v = T.dmatrix("m"), T.dvector("v")
    assert sg.pp(-T.exp(T.dot(m.T, v)) / abs(m + v)) == r"((-exp((m.T \dot v))) / |(m + v)|)"


def test_pp_of_a_deep_shared_graph_stays_small():
    x = T.dscalar("x")
    for _ in range(2000):
        x = x * x
    assert len(sg.pp(x)) < 2_000_000


def test_print_shows_values_at_each_call_and_passes_gradients(device, capsys):
    x = T.dvector()
    y = sg.printing.Print("twice", attrs=["__str__", "shape"])(x * 2) + sg.printing.Print("one")(1)
    f = sg.function([x], T.grad((y**2).sum(), x))
    assert not capsys.readouterr().out
    same(f([1.0]), [12])
    assert sorted(capsys.readouterr().out.splitlines()) == [
        "one __str__ = 1",
        "twice __str__ = [2.]",
        "twice shape = (1,)",
    ]
