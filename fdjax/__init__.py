"""Failure detection for learned robot policies. Each function does what the command of its name does."""

import lazy_loader

# JAX loads on first use, so that `fdjax --help` is quick. __init__.pyi says where each name lives.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
