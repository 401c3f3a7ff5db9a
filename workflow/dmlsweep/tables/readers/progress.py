"""Show how far a parser has got through a large file."""

from collections.abc import Iterator
from io import BytesIO

from tqdm import tqdm

# Smaller files are read before a bar could be seen.
_MIN_BYTES = 2_000_000


class ProgressBytes(BytesIO):
    """A file in memory, with a bar on standard error if it is large and that is a terminal."""

    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        self._bar = tqdm(
            total=len(content),
            desc="reading",
            unit="B",
            unit_scale=True,
            leave=False,
            # None leaves it to tqdm, which draws only on a terminal.
            disable=True if len(content) < _MIN_BYTES else None,
        )

    def read(self, size: int | None = -1) -> bytes:
        part = super().read(size)
        # A parser may read some bytes twice, which must not take the bar past its end.
        self._bar.update(min(len(part), self._bar.total - self._bar.n))
        return part

    # A text wrapper around this file reads through this method.
    read1 = read

    def lines(self) -> Iterator[bytes]:
        for line in self:
            self._bar.update(len(line))
            yield line

    def close(self) -> None:
        self._bar.close()
        super().close()
