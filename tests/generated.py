"""Taking generated modules apart, so that each distinct kernel is checked once."""

import re


def split_module(source, dialect):
    """The preamble, and the text after each kernel's name, by name. Source that is not generated has no kernels."""
    preamble, *parts = re.split(r"(?m)^KERNEL void (kernel\d+)(?=\()", source)
    if not source.startswith(dialect.header):
        return source, {}
    return preamble, {name: text.strip() for name, text in zip(parts[::2], parts[1::2], strict=True)}


def join_module(preamble, kernels):
    """The k-th kernel is named `kernel{k}`."""
    return "\n".join([preamble, *(f"KERNEL void kernel{k}{text}" for k, text in enumerate(kernels))])
