"""Taking generated modules apart, so that each distinct kernel is checked once."""

import re


def split_module(source, dialect):
    """The preamble, and each kernel's text without its name, by name. Source that is not generated has no kernels."""
    preamble, *parts = re.split(r"(?m)^(KERNEL\(\d\) void )(kernel\d+)(?=\()", source)
    if not source.startswith(dialect.header):
        return source, {}
    return preamble, {parts[k + 1]: f"{parts[k]}NAME{parts[k + 2].strip()}" for k in range(0, len(parts), 3)}


def join_module(preamble, kernels):
    """The k-th kernel is named `kernel{k}`."""
    return "\n".join([preamble, *(text.replace("NAME", f"kernel{k}", 1) for k, text in enumerate(kernels))])
