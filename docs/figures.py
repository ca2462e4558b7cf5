"""Redraw the manual's pictures from the code that it shows.

A page's Python blocks are run, and each `images/NAME.png` that it links to is drawn from its chart called NAME.
"""

import re
from pathlib import Path

from PIL import Image

DOCS = Path(__file__).resolve().parent

if __name__ == "__main__":
    for page in (DOCS.parent / "README.md", DOCS / "tour.md"):
        text, namespace = page.read_text(encoding="utf-8"), {}
        for code in re.findall(r"^```python\n(.*?)^```$", text, re.DOTALL | re.MULTILINE):
            exec(code, namespace)
        for name in re.findall(r"images/(\w+)\.png", text):
            path = DOCS / "images" / f"{name}.png"
            namespace[name].properties(height=220).save(path)
            Image.open(path).convert("RGB").quantize(256).save(path, optimize=True)  # a palette keeps the file small
