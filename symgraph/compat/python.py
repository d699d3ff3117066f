"""`theano.compat`: the names that let a program run on both Python 2 and Python 3."""

from __future__ import annotations

import configparser
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, ValuesView
from importlib import reload
from io import BytesIO
from operator import truediv
from typing import Any

import six
from six import PY3, b, get_unbound_function

__all__ = [
    "PY3", "BytesIO", "Callable", "DefaultOrderedDict", "DictMixin", "Iterable", "Mapping", "OrderedDict",
    "ValuesView", "b", "cmp", "configparser", "decode", "decode_iter", "decode_with", "exc_message",
    "get_unbound_function", "ifilter", "imap", "izip", "next", "operator_div", "reload", "six", "xrange",
]  # fmt: skip

DefaultOrderedDict = defaultdict  # every dict is ordered now
DictMixin = MutableMapping
decode = decode_with = bytes.decode
ifilter = filter
imap = map
izip = zip
next = six.next
operator_div = truediv
xrange = range


def cmp(x: Any, y: Any) -> int:
    """-1, 0 or 1, as x is less than, equal to or greater than y."""
    return int(x > y) - int(x < y)


def decode_iter(itr: Iterable[bytes]) -> Iterator[str]:
    return map(bytes.decode, itr)


def exc_message(e: BaseException) -> object:
    """The first argument of an exception, or of the one that it wraps."""
    message: object = e
    while isinstance(message, BaseException):
        message = message.args[0]
    return message
