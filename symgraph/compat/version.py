"""The release of Theano whose behaviour the alias follows."""

__all__ = ["__version__"]

__version__ = "1.0.5"
