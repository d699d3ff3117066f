import re

from symgraph.cli import main


def test_the_demo_learns_the_digits(device, capsys):
    assert main(["demo", "--device", device, "--epochs", "10" if device == "cpu" else "2"]) == 0
    printed = capsys.readouterr().out
    assert float(re.search(r"Test accuracy: ([\d.]+)%", printed)[1]) > (94 if device == "cpu" else 80)
    assert "Time per step" in printed and ("GpuGemm" in printed) == (device != "cpu")


def test_an_absent_device_is_one_line(device, capsys):
    assert main(["demo", "--device", "opencl9:9"]) == 1
    assert capsys.readouterr().err.count("\n") == 1
