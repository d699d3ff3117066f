"""The structures that Python and the native runtime share, each described once.

A structure is a run of 64-bit words: its fields, in order, and then any tail that its docstring gives. Python packs
one by making the tuple. In the .ll files, `$Descriptor.table` is the position of a field, `$len(Descriptor)` is the
number of fields and so the position of the tail, and `$MAX_THREADS` is a constant: see `fill_in`.

A `base` and a `slot` are positions in the frame, which holds all that changes from call to call.
"""

import re
from typing import NamedTuple

WORD = 8  # bytes
MAX_THREADS = 256
MAX_CHUNKS = 1024  # of one command
MAX_ARGUMENTS = 32  # of a foreign function
MAX_VALUES = 96  # those, and the words of the arrays that are made for it
INTERRUPTED = -1  # the error code that says that a signal handler has raised
NOWHERE = -1  # in place of a position


# A call


class Descriptor(NamedTuple):
    """All that `enter` knows of a plan."""

    table: int  # the address of the outermost table
    frame: int  # the address of a frame, of which each call takes a copy
    frame_length: int
    first_slot: int  # where in the frame the given slots go
    first_output: int  # and the outputs' addresses
    arena_bytes: int
    releases_gil: bool
    input_count: int
    slot_count: int  # how many slots a call gives, after its inputs
    output_count: int
    inputs: int  # the address of a word for each input: 0 if its memory is not needed, else that of its InputWords
    outputs: int  # the address of a word for each output: that of its OutputWords
    trusts_inputs: bool  # Python has checked them, so their words need only be other than 0
    restores: int  # the address of a table to run if the call fails, or 0
    sheet: int  # the address of the SheetWords, or 0 if the plan has no formulas
    resize: int  # and that of the function in sheets.py


class SheetWords(NamedTuple):
    """A plan's formulas. A call gives the unknowns just before its slots. The last three are addresses of lists."""

    fits: int  # whether the latest unknowns met the conditions
    first_unknown: int  # where in the frame they are
    unknown_count: int
    cells: int  # the address of their values
    lines: int  # of `formulas.Line`
    patches: int  # of CopyWords, from a cell to the word at 8 times the target
    slots: int  # and from a cell to the frame


class InputWords(NamedTuple):
    """The layout that an input must have. The tail is the shape, then the strides in bytes."""

    dtype: int  # the address of NumPy's
    rank: int


class OutputWords(NamedTuple):
    """How to make an output. The tail is the shape."""

    dtype: int  # the address of NumPy's
    rank: int
    reuses: int  # the position of the input that it overwrites, or NOWHERE


class FrameWords(NamedTuple):
    """A call's own state. The tail is the address of each input, constant and output, and then the slots.

    Here the order matters: `zero` is first, the error and its values lie together, and `arena` is last.
    """

    zero: int = 0  # it serves as slot 0, and as the base of what has an absolute address or none
    error: int = 0  # the code of a failed check, or INTERRUPTED
    first_value: int = 0  # the two values that the check reports
    second_value: int = 0
    thread_state: int = 0  # Python's, while the GIL is released
    arena: int = 0  # its address. This is a plan's base 0, and the tail goes on from base 1.


class NumpyHeader(NamedTuple):
    """The start of an ndarray object. runtime.py checks it against a real one."""

    references: int
    type: int
    data: int
    rank: int  # a C int, in the low half
    shape: int
    strides: int
    owner: int
    dtype: int
    flags: int  # likewise


class Closure(NamedTuple):
    """The `self` of `enter`. It is a Python tuple, not words."""

    descriptor: int  # its address
    fail: object  # called with the error and its two values, to raise
    alive: object  # whatever owns the memory that the words point to


# Tables


class ListWords(NamedTuple):
    """The tail is so many structures of one kind. A table is a list of EntryWords."""

    length: int


class EntryWords(NamedTuple):
    """One command. Its rows, from 0 to `extent`, are cut into chunks of `step` rows, which threads may share."""

    function: int  # void (words, frame, begin, end, chunk): a kernel, or a command of commands.ll
    words: int  # the address of that function's own structure
    extent: int
    step: int


class AdvanceWords(NamedTuple):
    """How far a slot moves for each run of a loop, or each row of a chain."""

    slot: int
    amount: int


# The words of each function. A kernel's are its extents, an OperandWords for each operand, and its body's own words.


class OperandWords(NamedTuple):
    """A kernel's operand, as template.py reads it. The tail is its stride along each loop. All count elements."""

    base: int
    slot: int
    offset: int
    chunk_stride: int  # from the partial results of one chunk to those of the next


class RepeatWords(NamedTuple):
    """A loop, which runs once for each row. The tail is a list of AdvanceWords."""

    table: int
    patience: int  # runs from one look for signals to the next
    stop_base: int  # where the byte is that ends the loop
    stop_offset: int


class ShareWords(NamedTuple):
    """A loop whose runs threads share, one row each. The tail is a list of AdvanceWords."""

    table: int
    frame_length: int


class ChainWords(NamedTuple):
    """Kernels that take a tile of rows at a time. The tail is a list of AdvanceWords, one for each private buffer."""

    table: int  # each entry's extent is the rows of its loop 0 for one row of the chain
    tile_rows: int
    frame_length: int


class IfOrdinaryWords(NamedTuple):
    """A choice between two tables. The tail is the AddressWords of a float."""

    usual: int  # for a float that is finite and not zero
    unusual: int


class ForeignWords(NamedTuple):
    """A call to a C function. The tail is a list of AddressWords: its arguments, then the words of its arrays."""

    function: int
    each_row: bool  # it is called for each row, rather than once for the chunk
    seats: int  # the most threads that may be inside such functions at once, or 0 for any number


class Varying(NamedTuple):
    """What differs from one call of a foreign function to the next. It lies on the thread's stack."""

    row: int  # the first, if the call takes several
    rows: int  # in the chunk
    chunk: int
    values: int  # the address of the values that the list of AddressWords gave


class AddressWords(NamedTuple):
    """The value `frame[base] + frame[slot] * item_size + offset + varying[source] * scale`, in bytes."""

    base: int = 0
    slot: int = 0
    item_size: int = 0
    offset: int = 0
    source: int = 0  # a position in Varying
    scale: int = 0


FIRST_BASE = FrameWords._fields.index("arena")
ERROR_BYTES = WORD * (FrameWords._fields.index("second_value") + 1 - FrameWords._fields.index("error"))


def fill_in(text: str) -> str:
    """The text, with a number for each `$` name. KeyError for a name that this module does not define."""
    numbers: dict[str, int] = {}
    for name, value in globals().items():
        if isinstance(value, int):
            numbers[name] = value
        elif isinstance(value, type) and issubclass(value, tuple):
            fields = list(value.__annotations__)
            numbers[f"len({name})"] = len(fields)
            numbers.update({f"{name}.{field}": position for position, field in enumerate(fields)})
    return re.sub(r"\$(len\(\w+\)|\w+(?:\.\w+)?)", lambda match: str(numbers[match[1]]), text)
