"""Makes the random numbers that a Python plug-in takes from elsewhere than `rng` reproducible.

A replication's numbers must not depend on which replications ran before it in the same process, or
they would change with the size of a shard. A plug-in can break that in four ways:

- It draws from the global generators of NumPy or `random`. These are seeded before each call.
- It keeps a generator at module level. Such generators are searched for after the import, by
  following references from the module's names, and are seeded in place before each call.
- It makes an unseeded generator, as with `default_rng()`. NumPy's source of entropy is replaced
  by a seeded one, for callers in a plug-in.
- It caches a draw for later calls. `may_have_cached_draws` looks for that, and the plug-in is then
  imported afresh.

Imports, of the plug-in and of its libraries, run under a fixed seed of their own. Stored results
depend on every seed that is derived here.
"""

import builtins
import gc
import random
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from operator import is_
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

_GENERATOR_TYPES = (
    np.random.BitGenerator,
    np.random.RandomState,
    np.random.SeedSequence,
    random.Random,
)
# The search for a module's state always looks inside these.
_CONTAINER_TYPES = (dict, list, tuple, CellType, MethodType, partial, type(cache(len)))
# The search follows at most this many references from a module's names.
_MAX_DEPTH = 6
# It skips containers with more items than this, which are data.
_MAX_ITEMS = 10_000
# The calls after an import in which a plug-in is expected to fill its caches.
_FIRST_CALLS = 4

# The modules imported from snapshots.
_modules: set[ModuleType] = set()
# The objects that each held when its import ended.
_objects_after_import: dict[ModuleType, list[Any]] = {}
# Each generator in those modules, by its id, with the key that sets its seed apart.
_generators: dict[int, tuple[Any, int]] = {}
# The checksum of each array that an earlier call has left in those modules.
_earlier_checksums: set[int] = set()
_calls_since_import = 0
# The current call's seed, as 32-bit integers. None outside a sweep.
_current_seed: np.ndarray | None = None
# Stands in for the system's entropy, where plug-ins ask NumPy for an unseeded generator.
_entropy: random.Random | None = None
_import_depth = 0
# Whether an import drew random numbers, set a seed or made a generator.
used_on_import = False


def forget_modules(keep_seed: bool) -> None:
    global _current_seed, _entropy, used_on_import, _calls_since_import
    _calls_since_import = 0
    _modules.clear()
    _objects_after_import.clear()
    _generators.clear()
    if not keep_seed:
        _current_seed = None
        _entropy = None
        used_on_import = False
        _earlier_checksums.clear()


def reseed(seed: np.ndarray) -> None:
    """Seed the global generators, and those that plug-ins keep at module level."""
    global _current_seed
    _current_seed = seed
    _seed_globals(seed)
    for generator, key in _generators.values():
        _seed_in_place(generator, key)


def _seed_globals(seed: np.ndarray) -> None:
    global _entropy
    np.random.seed(seed)  # noqa: NPY002
    random.seed(seed.tobytes())
    _entropy = random.Random(seed.tobytes() + b"entropy")


def _seed_in_place(generator: Any, key: int) -> None:
    """Seed the generator in place, as anything may hold a reference to it."""
    if _current_seed is None:
        return
    seed = np.random.SeedSequence([*_current_seed.tolist(), key]).generate_state(4)
    generator.__init__(seed.tobytes() if isinstance(generator, random.Random) else seed)


def _global_state() -> tuple[Any, Any]:
    kind, key, *others = np.random.get_state()  # noqa: NPY002
    return (kind, np.asarray(key).tolist(), *others), random.getstate()


@contextmanager
def _fixed_seed(name: str) -> Iterator[None]:
    """Seed the global generators from `name` for this block, and then restore their state."""
    global _entropy
    numpy_state, python_state = _global_state()
    entropy = _entropy
    _seed_globals(np.array([zlib.crc32(name.encode())], np.uint32))
    try:
        yield
    finally:
        np.random.set_state(numpy_state)  # noqa: NPY002
        random.setstate(python_state)
        _entropy = entropy


def _import_with_fixed_seed(
    name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
) -> ModuleType:
    """Serve as a plug-in's `__import__`, since libraries such as scikit-learn draw as they load."""
    module = sys.modules.get(name)
    is_loaded = module is not None and set(fromlist or ()) <= vars(module).keys()
    with nullcontext() if is_loaded else _fixed_seed(name):
        return builtins.__import__(name, globals, locals, fromlist, level)


_BUILTINS = {**vars(builtins), "__import__": _import_with_fixed_seed}


@contextmanager
def importing(module: ModuleType, file: str) -> Iterator[None]:
    """Wrap the import of a plug-in's module, and then find the generators that it holds."""
    global _import_depth, used_on_import
    _replace_numpy_entropy()
    _modules.add(module)
    count_before_import = len(_generators)
    vars(module)["__builtins__"] = _BUILTINS
    with _fixed_seed(file):
        seeded = _global_state()
        _import_depth += 1
        try:
            yield
        finally:
            _import_depth -= 1
        used_on_import |= _global_state() != seeded
    count_before_search = len(_generators)
    # These two are seeded as global generators.
    shared = (np.random.normal.__self__, random.random.__self__)  # type: ignore[attr-defined]
    for value in _reachable_objects(module, into_libraries=True):
        if isinstance(value, _GENERATOR_TYPES) and not any(value is each for each in shared):
            # Numbered within its own file, so that other files' imports do not change its seed.
            key = zlib.crc32(f"{file} {len(_generators) - count_before_search}".encode())
            _generators.setdefault(id(value), (value, key))
            used_on_import = True
    if not _import_depth:
        for generator, key in list(_generators.values())[count_before_import:]:
            _seed_in_place(generator, key)
        for each in _modules - _objects_after_import.keys():
            _objects_after_import[each] = list(_reachable_objects(each, into_libraries=False))


def is_importing() -> bool:
    return _import_depth > 0


def may_have_cached_draws() -> bool:
    """Whether the call that has just ended may have left a draw in its modules for later ones.

    A plug-in that is random on import may rely on its own seed to fix a draw, so any change to its
    state counts. In other plug-ins a new array counts, until a second call makes an identical one.
    """
    global _calls_since_import
    _calls_since_import += 1
    if _current_seed is None or (_calls_since_import > _FIRST_CALLS and not used_on_import):
        return False
    now = {
        module: list(_reachable_objects(module, into_libraries=False))
        for module in _objects_after_import
    }
    if used_on_import:
        return any(
            len(now[module]) != len(before) or not all(map(is_, now[module], before))
            for module, before in _objects_after_import.items()
        )
    old = {id(value) for before in _objects_after_import.values() for value in before}
    checksums = {
        zlib.crc32(value.tobytes())
        for values in now.values()
        for value in values
        if isinstance(value, np.ndarray) and value.dtype != object and id(value) not in old
    }
    is_new = not checksums <= _earlier_checksums
    _earlier_checksums.update(checksums)
    return is_new


def _reachable_objects(module: ModuleType, into_libraries: bool) -> Iterator[Any]:
    """Yield the objects that the module's names refer to, directly or not, breadth first.

    With `into_libraries`, instances of libraries' classes are searched too.
    """
    plugin_names = {each.__name__ for each in _modules}
    visited = {id(vars(each)) for each in _modules} | {id(_BUILTINS)}
    for name, top in list(vars(module).items()):
        level = [] if name.startswith("__") else [top]
        for _ in range(_MAX_DEPTH):
            below = []
            for value in level:
                if id(value) in visited or isinstance(value, ModuleType):
                    continue
                visited.add(id(value))
                yield value
                is_code = isinstance(value, type | FunctionType)
                defined_in = getattr(value if is_code else type(value), "__module__", None)
                is_searched = (
                    defined_in in plugin_names
                    or isinstance(value, _CONTAINER_TYPES)
                    or (into_libraries and not is_code)
                )
                if is_searched and not isinstance(value, _GENERATOR_TYPES):
                    inside = gc.get_referents(value)
                    if len(inside) <= _MAX_ITEMS:
                        below += inside
            level = below


@cache
def _replace_numpy_entropy() -> None:
    """Replace, once, the function from which NumPy seeds a generator that was given no seed."""
    system_randbits = np.random.bit_generator.randbits  # type: ignore[attr-defined]

    def randbits(count: int) -> int:
        global used_on_import
        caller = sys._getframe(1).f_globals
        if _entropy is None or not any(caller is vars(module) for module in _modules):
            return system_randbits(count)
        used_on_import |= _import_depth > 0
        return _entropy.getrandbits(count)

    np.random.bit_generator.randbits = randbits  # type: ignore[attr-defined]
