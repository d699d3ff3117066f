import re

from symgraph.cli import main
from symgraph.compile import limits


def test_the_demo_learns_the_digits(device, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(limits, "ENOUGH", 0)
    assert main(["demo", "--device", device, "--epochs", "10" if device == "cpu" else "2"]) == 0
    printed = capsys.readouterr().out
    assert float(re.search(r"Test accuracy: ([\d.]+)%", printed)[1]) > (94 if device == "cpu" else 80)
    assert "Time per step" in printed and ("GpuGemm" in printed) == (device != "cpu")
    assert printed.count("\n") < 25 and re.search(rf"{device} +kernel +add \+ (Gpu)?LogSoftmax", printed)
    assert "symgraph-demo.html" in printed and '"calls":' in (tmp_path / "symgraph-demo.html").read_text("utf-8")


def test_a_report_that_cannot_be_written_is_one_line(capsys, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ENOUGH", 0)
    assert main(["demo", "--device", "cpu", "--epochs", "1", "--report", str(tmp_path / "absent" / "page.html")]) == 1
    assert capsys.readouterr().err.splitlines()[-1].startswith("symgraph: cannot write the report")


def test_an_absent_device_is_one_line(device, capsys):
    assert main(["demo", "--device", "opencl9:9"]) == 1
    assert capsys.readouterr().err.count("\n") == 1
