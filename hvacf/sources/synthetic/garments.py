"""Procedurally drawn images of garments."""

import numpy as np
from PIL import Image, ImageDraw

IMAGE_SIZE = 200
COLORS = {
    "red": (200, 40, 50),
    "navy": (30, 45, 110),
    "green": (40, 130, 80),
    "mustard": (220, 170, 40),
    "black": (30, 30, 30),
}
PATTERNS = ("plain", "striped", "dotted")

# The right half of each outline, as (distance from the vertical axis, distance from the top) in percent of IMAGE_SIZE.
OUTLINES = {
    "tank top": [(0, 32), (8, 18), (13, 18), (19, 40), (20, 80), (0, 80)],
    "blouse": [(0, 26), (7, 18), (20, 22), (36, 68), (28, 71), (19, 42), (20, 80), (0, 80)],
    "jacket": [(0, 40), (8, 14), (24, 20), (35, 78), (26, 80), (21, 42), (23, 84), (2, 84)],
    "maxi dress": [(0, 18), (6, 9), (10, 9), (13, 26), (9, 38), (30, 92), (0, 93)],
    "skirt": [(0, 28), (14, 28), (31, 74), (0, 78)],
    "jeans": [(0, 10), (16, 10), (18, 36), (14, 92), (6, 92), (0, 36)],
    "wide trousers": [(0, 10), (13, 10), (30, 92), (3, 92), (0, 38)],
    "shorts": [(0, 30), (21, 30), (28, 66), (4, 70), (0, 52)],
}


def draw_garment(kind: str, color: str, pattern: str, rng: np.random.Generator) -> Image.Image:
    """Return an image of a garment of `kind` in `color` and `pattern`. `rng` varies its width and pattern spacing."""
    texture = _draw_texture(color, pattern, spacing=int(rng.integers(14, 22)))
    mask = _draw_mask(kind, width_scale=rng.uniform(0.9, 1.1))
    background = Image.new("RGB", texture.size, "whitesmoke")
    return Image.composite(texture, background, mask)


def _draw_texture(color: str, pattern: str, spacing: int) -> Image.Image:
    texture = Image.new("RGB", (IMAGE_SIZE, IMAGE_SIZE), COLORS[color])
    canvas = ImageDraw.Draw(texture)
    for y in range(0, IMAGE_SIZE, spacing):
        if pattern == "striped":
            canvas.line([(0, y), (IMAGE_SIZE, y)], "ivory", width=4)
        elif pattern == "dotted":
            for x in range(0, IMAGE_SIZE, spacing):
                canvas.circle((x, y), 3, "ivory")
    return texture


def _draw_mask(kind: str, width_scale: float) -> Image.Image:
    right_half = np.array(OUTLINES[kind]) * (width_scale, 1)
    left_half = right_half[::-1] * (-1, 1)
    outline = (np.concatenate([right_half, left_half]) + np.array([50, 0])) * IMAGE_SIZE / 100
    mask = Image.new("L", (IMAGE_SIZE, IMAGE_SIZE))
    ImageDraw.Draw(mask).polygon(outline.ravel().tolist(), 255)
    return mask
