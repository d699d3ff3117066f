"""The release of Theano whose behaviour the alias follows."""

__all__ = ["__version__", "full_version", "git_revision", "release", "short_version", "version"]

__version__ = version = full_version = short_version = "1.0.5"
git_revision = None
release = True
