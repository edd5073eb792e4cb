"""Draw a stand-in for your own folder of images: three shapes, in mixed sizes and formats."""

import random
from pathlib import Path

from PIL import Image, ImageDraw

rng = random.Random(0)
for shape in ("circle", "cross", "square"):
    folder = Path(__file__).parent / "shapes" / shape
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(80):
        side = rng.randint(40, 64)
        image = Image.new("RGB", (side, side), tuple(rng.randint(0, 90) for _ in "rgb"))
        pen, ink = ImageDraw.Draw(image), tuple(rng.randint(150, 255) for _ in "rgb")
        left, top = (rng.randint(2, side // 4) for _ in "xy")
        right, bottom = (side - rng.randint(2, side // 4) for _ in "xy")
        if shape == "cross":
            pen.line((left, top, right, bottom), ink, width=5)
            pen.line((left, bottom, right, top), ink, width=5)
        else:
            outline = pen.ellipse if shape == "circle" else pen.rectangle
            outline((left, top, right, bottom), outline=ink, width=5)
        image.save(folder / f"{number}.{rng.choice(['jpg', 'png'])}")
