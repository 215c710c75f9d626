"""A table as an `.xlsx` file, whose cells carry their types: no encoding or locale is left to guess."""

import io
import re
import zipfile
from collections.abc import Iterable, Sequence
from html import escape

from labkit.records import wording

_SCHEMAS = "http://schemas.openxmlformats.org"
_LINKS = f"{_SCHEMAS}/officeDocument/2006/relationships"
_MAIN = f'xmlns="{_SCHEMAS}/spreadsheetml/2006/main"'
_TYPE = "application/vnd.openxmlformats"
_LONGEST_TEXT = 32_767  # Excel calls a file with more in one cell damaged
# What XML cannot hold, and text that looks like the format's own escape for it.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def as_workbook(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    table = [columns, *rows]
    longest = (max(len(_text(cell)) for cell in column) for column in zip(*table, strict=True))
    widths = "".join(
        f'<col min="{n}" max="{n}" width="{min(width + 3, 60)}" customWidth="1"/>'
        for n, width in enumerate(longest, 1)
    )
    frozen = '<pane ySplit="1" topLeftCell="A2" activePane="bottomLeft" state="frozen"/>'
    body = "".join(f"<row>{''.join(map(_cell, row))}</row>" for row in table)
    parts = {
        "[Content_Types].xml": f'<Types xmlns="{_SCHEMAS}/package/2006/content-types">'
        f'<Default Extension="rels" ContentType="{_TYPE}-package.relationships+xml"/>'
        f'<Override PartName="/xl/workbook.xml" ContentType="{_TYPE}-officedocument.spreadsheetml.'
        'sheet.main+xml"/>'
        f'<Override PartName="/xl/worksheets/sheet1.xml" ContentType="{_TYPE}-officedocument.spreadsheetml.'
        'worksheet+xml"/></Types>',
        "_rels/.rels": _link("officeDocument", "xl/workbook.xml"),
        "xl/workbook.xml": f'<workbook {_MAIN} xmlns:r="{_LINKS}">'
        '<sheets><sheet name="results" sheetId="1" r:id="rId1"/></sheets></workbook>',
        "xl/_rels/workbook.xml.rels": _link("worksheet", "worksheets/sheet1.xml"),
        "xl/worksheets/sheet1.xml": f'<worksheet {_MAIN}><sheetViews><sheetView workbookViewId="0">{frozen}'
        f"</sheetView></sheetViews><cols>{widths}</cols><sheetData>{body}</sheetData></worksheet>",
    }
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, xml in parts.items():  # a bare ZipInfo has a fixed date, so equal tables give equal bytes
            text = f'<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\n{xml}'
            archive.writestr(zipfile.ZipInfo(name), text, zipfile.ZIP_DEFLATED)
    return file.getvalue()


def _link(kind: str, target: str) -> str:
    return (
        f'<Relationships xmlns="{_SCHEMAS}/package/2006/relationships">'
        f'<Relationship Id="rId1" Type="{_LINKS}/{kind}" Target="{target}"/></Relationships>'
    )


def _text(value: object) -> str:
    return wording.number(value) if isinstance(value, int | float) else str(value or "")[:_LONGEST_TEXT]


def _cell(value: object) -> str:
    if isinstance(value, int | float):
        return f'<c t="{"b" if isinstance(value, bool) else "n"}"><v>{_text(value)}</v></c>'
    text = _UNSAFE.sub(lambda match: f"_x{ord(match[0]):04X}_", escape(_text(value), quote=False))
    return f'<c t="inlineStr"><is><t xml:space="preserve">{text}</t></is></c>' if text else "<c/>"
