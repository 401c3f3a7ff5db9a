"""Working through many rows or columns a few at a time, to bound memory or stay in the cache."""


def blocks(count: int, size: int) -> list[slice]:
    """Consecutive slices that cover `count` items. Each holds `size` of them, and at least one."""
    size = max(size, 1)
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]
