"""Forecasts for batch jobs: when they will start, which tasks will straggle, and when they will finish.

The public Python API is `__all__` here, in `jobcast.replies`, `jobcast.ranks` and `jobcast.dask`. The rest is private.
"""

import lazy_loader

# The names are listed in __init__.pyi.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
