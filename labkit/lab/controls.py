"""Controls above a picture that they redraw. Only a person at a notebook gets them."""

import base64
import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

import matplotlib.pyplot as plt
from IPython.display import HTML, DisplayHandle, display

from labkit.errors import LabkitError
from labkit.lab import views


@dataclass(frozen=True)
class Control:
    name: str
    value: str
    hint: str = ""
    choices: Sequence[str] = ()  # with none, it takes any text


def show_with_controls(
    controls: Sequence[Control], draw: Callable[[Mapping[str, str]], str], first: str
) -> None:
    """Shows the controls and the HTML `first`, which each change replaces with `draw` of all their texts."""
    import ipywidgets as widgets  # a headless run needs none

    shown = DisplayHandle()  # not a widget, so a saved notebook keeps it
    inputs = {
        control.name: widgets.Dropdown(options=control.choices, value=control.value)
        if control.choices
        else widgets.Text(control.value, continuous_update=False)
        for control in controls
    }

    def show(html: str) -> None:
        shown.update(_framed(html))

    def redraw(_: object) -> None:
        show("Working it out…")  # first, so that no old figure stands under the new values, come what may
        try:
            texts = {name: widget.value for name, widget in inputs.items()}
            values = ", ".join(f"{name} = {text}" for name, text in texts.items())
            show(f"<p>{views.banner(f'With {values}:')}</p>{draw(texts)}")
        except Exception as error:  # a callback has no cell to fail in
            cause = str(error) if isinstance(error, LabkitError) else f"{type(error).__name__}: {error}"
            show(views.banner(cause))

    rows = []
    for control in controls:
        inputs[control.name].observe(redraw, "value")
        inputs[control.name].layout.flex = "none"
        label = widgets.Label(control.name, layout={"width": "10em", "flex": "none"})
        hint = widgets.HTML(f"<small>{escape(control.hint)}</small>")
        rows.append(widgets.HBox([label, inputs[control.name], hint]))
    display(widgets.VBox(rows))
    shown.display(_framed(first))


def _framed(html: str) -> HTML:
    return HTML(f'<div class="redrawn">{html}</div>')


def picture(figure: Any, description: str) -> str:
    """Turns a matplotlib figure into HTML, and closes it."""
    png = io.BytesIO()
    figure.savefig(png, format="png")
    plt.close(figure)
    data = base64.b64encode(png.getvalue()).decode()
    return f'<img src="data:image/png;base64,{data}" alt="{escape(description)}" style="max-width: 100%">'
