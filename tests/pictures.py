"""Real PNG files from Pillow, and notebooks that hold them."""

import base64
import io

import nbformat
from PIL import Image


def png(colour):
    Image.new("RGB", (4, 3), colour).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def add_picture(notebook, data, *tags):
    document = nbformat.read(notebook, 4)
    output = nbformat.v4.new_output("display_data", {"image/png": base64.b64encode(data).decode()})
    document.cells.append(nbformat.v4.new_code_cell("draw()", metadata={"tags": [*tags]}, outputs=[output]))
    nbformat.write(document, notebook)
