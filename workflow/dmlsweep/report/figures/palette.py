"""A figure's pixels with a palette, which makes its PNG file a third of the size.

Pillow's own palettes either tint the white or change the hue of pale bands. This one takes next
the colour whose error shows most, so the common ones are exact.
"""

import numpy as np
from PIL import Image

# No colour is added once every squared error, times the root of its pixels, is below this.
_UNSEEN = 3000


def indexed(rgba: np.ndarray) -> Image.Image:
    packed = np.ascontiguousarray(rgba).view(np.uint32).ravel()
    # Most pixels repeat the one before, so only the first of each run is looked at.
    starts = np.flatnonzero(np.r_[True, packed[1:] != packed[:-1]])
    runs = np.diff(np.r_[starts, len(packed)])
    distinct, of_run = np.unique(packed[starts], return_inverse=True)
    colours = distinct.view(np.uint8).reshape(-1, 4)[:, :3].astype(float)
    weight = np.sqrt(np.bincount(of_run, runs))
    error, nearest = np.full(len(colours), 3 * 256.0**2), np.zeros(len(colours), np.uint8)
    palette: list[np.ndarray] = []
    while len(palette) < 256 and (weight * error).max() > _UNSEEN:
        palette.append(colours[np.argmax(weight * error)])
        distance = np.square(colours - palette[-1]).sum(axis=1)
        nearest[distance < error] = len(palette) - 1
        error = np.minimum(error, distance)
    image = Image.fromarray(nearest[of_run].repeat(runs).reshape(rgba.shape[:2]))
    image.putpalette(np.array(palette, np.uint8).tobytes())
    return image
