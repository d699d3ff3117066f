"""Compare a random loss and its first two derivatives with mpmath, at extreme inputs. For a range of seeds:

python -m tests.fuzz.extremes FIRST COUNT

SYMGRAPH_FLAGS chooses the device. A failure prints a whole program, which can be run by itself.
"""

import argparse
import math
import random
import sys
from collections import Counter
from dataclasses import dataclass

import numpy as np

import symgraph as sg
from tests.fuzz.jets import Skip
from tests.fuzz.losses import Loss
from tests.fuzz.source import PRELUDE, each, objects

NATIVE = 'sg.Mode("cvm", "fast_run")'
REFERENCE = 'sg.Mode("py", "fast_run")'


@dataclass
class Output:
    text: str
    numbers: np.ndarray  # of the oracle; None is a sure zero
    wrt: str | None = None  # the input that it is a derivative for


def draw(rng, mild):
    while True:
        try:
            return Loss(rng, mild)
        except Skip:
            pass


def slopes(parameter, found):
    numbers = np.empty(parameter.term.shape, object)
    for index in np.ndindex(numbers.shape):
        numbers[index] = found.get((parameter.term.name, index))
    return numbers


def differentiate(rng, program):
    """Write the lines for none, one or two derivatives, and give what should come out."""
    outputs = [Output(program.loss.name, objects(each(lambda x: x.number)(program.loss.array)))]
    order = rng.choice([0, 1, 1, 2, 2, 2])
    if order == 0:
        return outputs
    cost = program.cost.array.item()
    parameters = program.parameters
    wrt = [parameter.term for parameter in parameters]
    if rng.random() < 0.2:  # naming the scores too must change nothing
        wrt += [x for x in program.scores_made if x not in wrt]
    program.write(f"wrt = [{', '.join(map(str, wrt))}]")
    program.write(f'gradient = sg.grad({program.cost}, wrt, disconnected_inputs="ignore")')
    if rng.random() < 0.3:  # nothing but derivatives keeps the loss in the graph
        outputs = []
    outputs += [Output(f"gradient[{k}]", slopes(x, cost.gradient), x.term.name) for k, x in enumerate(parameters)]
    if order == 1:
        return outputs
    directions = [program.declare("d", x.direction) for x in parameters]
    if rng.random() < 0.15:
        count = len(parameters)
        along = f"wrt[:{count}], [{', '.join(directions)}]"
        program.write(f'hessian = sg.gradient.Rop(gradient[:{count}], {along}, disconnected_outputs="ignore")')
    else:
        terms = " + ".join(f"(gradient[{k}] * {direction}).sum()" for k, direction in enumerate(directions))
        program.write(f'hessian = sg.grad({terms}, wrt, disconnected_inputs="ignore")')
    return outputs + [Output(f"hessian[{k}]", slopes(x, cost.hessian), x.term.name) for k, x in enumerate(parameters)]


def choose_mode(rng):
    """Stability is settled before linking, so most programs on the CPU spare themselves the machine code."""
    is_native = rng.random() < 0.1 or sg.config.device != "cpu"
    mode = NATIVE if is_native else REFERENCE
    return mode + '.excluding("unsafe")' if rng.random() < 0.1 else mode


def gradient_dtypes(cost, x):
    """As in Theano, a gradient has its variable's dtype, unless an op with a wider result reads that directly."""
    dtypes = {x.dtype}
    seen = set()
    waiting = [cost]
    while waiting:
        node = waiting.pop().owner
        if node is None or node in seen:
            continue
        seen.add(node)
        waiting += node.inputs
        if x in node.inputs:
            dtypes.update(out.dtype for out in node.outputs if out.dtype == "float64")
    return dtypes


def compare(output, got, tally):
    """What is wrong with `got`."""
    if got.shape != output.numbers.shape:
        yield f"{output.text} has shape {got.shape}, not {output.numbers.shape}"
        return
    for index, number in np.ndenumerate(output.numbers):
        wanted, error = (float(number.value), number.error) if number else (0.0, 0.0)
        if not math.isfinite(wanted + error):
            tally["out of range"] += 1
            continue
        tally["compared"] += 1
        if not abs(float(got[index]) - wanted) <= error:
            yield f"{output.text}{list(index)} is {got[index]!s}, not {wanted!r} within {error:.2g}"


@np.errstate(all="ignore")
def check(seed, mild=False, tally=None):
    rng = random.Random(seed)
    program = draw(rng, mild)
    outputs = differentiate(rng, program)
    program.write(f"outputs = [{', '.join(output.text for output in outputs)}]")
    program.write(f'f = sg.function(list(values), outputs, {choose_mode(rng)}, on_unused_input="ignore")')
    program.write("results = f(*values.values())")
    tally = Counter() if tally is None else tally
    scope = {}
    try:
        exec(PRELUDE + str(program), scope)
        faults = []
        for output, got in zip(outputs, map(np.asarray, scope["results"]), strict=True):
            faults += compare(output, got, tally)
            if output.wrt and got.dtype.name not in gradient_dtypes(scope[program.cost.name], scope[output.wrt]):
                faults.append(f"{output.text} has dtype {got.dtype}")
        if faults:
            raise AssertionError("\n".join(faults))
    except Exception as error:
        error.add_note(f"# seed {seed}\n{PRELUDE}\n{program}\nprint(results)\n")
        raise


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--mild", action="store_true", help="use inputs at which nothing saturates")
    arguments = parser.parse_args()
    tally = Counter()
    for done in range(1, arguments.count + 1):
        seed = arguments.first + done - 1
        try:
            check(seed, arguments.mild, tally)
        except Exception as error:
            tally["failed"] += 1
            notes = getattr(error, "__notes__", ())
            print(f"seed {seed}: {type(error).__name__}: {error}", *notes, sep="\n", flush=True)
        if done % 1000 == 0 or done == arguments.count:
            numbers = f"{tally['compared']} numbers compared, {tally['out of range']} out of range"
            print(f"{done} programs on {sg.config.device}, {tally['failed']} disagreements; {numbers}", flush=True)
    return int(tally["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
