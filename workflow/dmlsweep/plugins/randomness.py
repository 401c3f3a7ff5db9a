"""Makes the random numbers that a plug-in takes from elsewhere than `rng` reproducible.

They must depend on the replication alone, and not on those that ran before it in the process.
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

_GENERATORS = (np.random.BitGenerator, np.random.RandomState, np.random.SeedSequence, random.Random)
_PLAIN = (dict, list, tuple, CellType, MethodType, partial, type(cache(len)))
# How far below a module's names its state is looked for, and the longest list looked into.
_DEPTH, _LONGEST = 6, 10_000
# The calls after an import in which a plug-in is expected to fill its caches.
_FIRST_CALLS = 4

# The modules imported from snapshots.
_modules: set[ModuleType] = set()
# The objects that each held when its import ended.
_imported: dict[ModuleType, list[Any]] = {}
# Each generator that they hold, by id, with its own part of a seed.
_held: dict[int, tuple[Any, int]] = {}
# The checksum of each array that an earlier call has left in them, and the calls since the import.
_left_before: set[int] = set()
_calls = 0
_words: np.ndarray | None = None
# Stands in for the system's entropy, where plug-ins ask NumPy for an unseeded generator.
_entropy: random.Random | None = None
_importing = 0
used_on_import = False


def forget(keep_seed: bool) -> None:
    global _words, _entropy, used_on_import, _calls
    _calls = 0
    _modules.clear()
    _imported.clear()
    _held.clear()
    if not keep_seed:
        _words, _entropy, used_on_import = None, None, False
        _left_before.clear()


def reseed(words: np.ndarray) -> None:
    """Seed the global generators, and those that plug-ins keep at module level."""
    global _words
    _words = words
    _seed_globals(words)
    for generator, key in _held.values():
        _seed(generator, key)


def _seed_globals(words: np.ndarray) -> None:
    global _entropy
    np.random.seed(words)  # noqa: NPY002
    random.seed(words.tobytes())
    _entropy = random.Random(words.tobytes() + b"entropy")


def _seed(generator: Any, key: int) -> None:
    """In place, as anything may refer to it."""
    if _words is None:
        return
    words = np.random.SeedSequence([*_words.tolist(), key]).generate_state(4)
    generator.__init__(words.tobytes() if isinstance(generator, random.Random) else words)


def _global_state() -> tuple[Any, Any]:
    kind, key, *rest = np.random.get_state()  # noqa: NPY002
    return (kind, np.asarray(key).tolist(), *rest), random.getstate()


@contextmanager
def _apart(name: str) -> Iterator[None]:
    """Draw the same numbers in every process, and leave the global generators as they were."""
    global _entropy
    before, entropy = _global_state(), _entropy
    _seed_globals(np.array([zlib.crc32(name.encode())], np.uint32))
    try:
        yield
    finally:
        np.random.set_state(before[0])  # noqa: NPY002
        random.setstate(before[1])
        _entropy = entropy


def _import_apart(
    name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
) -> ModuleType:
    """A plug-in's `import`. Libraries draw as they load too: scikit-learn does from `random`."""
    module = sys.modules.get(name)
    is_loaded = module is not None and set(fromlist or ()) <= vars(module).keys()
    with nullcontext() if is_loaded else _apart(name):
        return builtins.__import__(name, globals, locals, fromlist, level)


_BUILTINS = {**vars(builtins), "__import__": _import_apart}


@contextmanager
def importing(module: ModuleType, file: str) -> Iterator[None]:
    """Around the run of a plug-in's module."""
    global _importing, used_on_import
    _supply_entropy()
    _modules.add(module)
    known = len(_held)
    vars(module)["__builtins__"] = _BUILTINS
    with _apart(file):
        seeded = _global_state()
        _importing += 1
        try:
            yield
        finally:
            _importing -= 1
        used_on_import |= _global_state() != seeded
    own_start = len(_held)
    # These two are seeded as global generators.
    shared = (np.random.normal.__self__, random.random.__self__)  # type: ignore[attr-defined]
    for value in _reachable(module, into_libraries=True):
        if isinstance(value, _GENERATORS) and not any(value is each for each in shared):
            # By its place in its own file, whichever other files have been imported.
            key = zlib.crc32(f"{file} {len(_held) - own_start}".encode())
            _held.setdefault(id(value), (value, key))
            used_on_import = True
    if not _importing:
        for generator, key in list(_held.values())[known:]:
            _seed(generator, key)
        for each in _modules - _imported.keys():
            _imported[each] = list(_reachable(each, into_libraries=False))


def is_importing() -> bool:
    return _importing > 0


def may_have_cached_draws() -> bool:
    """Whether the call that has just ended may have left a draw in its modules for later ones.

    Any change counts in a plug-in that is random on import, which may take a draw for fixed by its
    own seed. In another, a new array counts until a second call has made the very same one.
    """
    global _calls
    _calls += 1
    if _words is None or (_calls > _FIRST_CALLS and not used_on_import):
        return False
    now = {module: list(_reachable(module, into_libraries=False)) for module in _imported}
    if used_on_import:
        return any(
            len(now[module]) != len(held) or not all(map(is_, now[module], held))
            for module, held in _imported.items()
        )
    old = {id(value) for held in _imported.values() for value in held}
    left = {
        zlib.crc32(value.tobytes())
        for values in now.values()
        for value in values
        if isinstance(value, np.ndarray) and value.dtype != object and id(value) not in old
    }
    is_new = not left <= _left_before
    _left_before.update(left)
    return is_new


def _reachable(module: ModuleType, into_libraries: bool) -> Iterator[Any]:
    """Each object below the module's names."""
    own = {each.__name__ for each in _modules}
    seen = {id(vars(each)) for each in _modules} | {id(_BUILTINS)}
    for name, top in list(vars(module).items()):
        level = [] if name.startswith("__") else [top]
        for _ in range(_DEPTH):
            below = []
            for value in level:
                if id(value) in seen or isinstance(value, ModuleType):
                    continue
                seen.add(id(value))
                yield value
                is_code = isinstance(value, type | FunctionType)
                maker = getattr(value if is_code else type(value), "__module__", None)
                opens = (
                    maker in own or isinstance(value, _PLAIN) or (into_libraries and not is_code)
                )
                if opens and not isinstance(value, _GENERATORS):
                    inside = gc.get_referents(value)
                    below += inside if len(inside) <= _LONGEST else []
            level = below


@cache
def _supply_entropy() -> None:
    system = np.random.bit_generator.randbits  # type: ignore[attr-defined]

    def randbits(count: int) -> int:
        global used_on_import
        caller = sys._getframe(1).f_globals
        if _entropy is None or not any(caller is vars(module) for module in _modules):
            return system(count)
        used_on_import |= _importing > 0
        return _entropy.getrandbits(count)

    np.random.bit_generator.randbits = randbits  # type: ignore[attr-defined]
