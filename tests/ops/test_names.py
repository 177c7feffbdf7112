import importlib
import pkgutil

import partita as pt
from partita import ops


def test_the_public_operators_are_those_that_the_modules_list():
    names = [found.name for found in pkgutil.walk_packages(ops.__path__, "partita.ops.")]
    modules = [importlib.import_module(name) for name in names if "primitives" not in name]
    listed = {name for module in modules for name in getattr(module, "__all__", ())}
    assert set(ops.__all__) == listed
    assert all(getattr(pt, name).__doc__ for name in listed)
    assert not hasattr(pt, "arithmetic")
