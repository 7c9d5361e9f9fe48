from . import sequential  # noqa: F401
