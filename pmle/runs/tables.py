"""Tables as CSV that is safe to open in a spreadsheet."""

import io

import pandas as pd
import pyarrow as pa
from pyarrow import csv

from pmle.io.table import TEXT


def spreadsheet_safe(cell: object) -> object:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")):
        try:
            float(cell)
        except ValueError:
            return f"'{cell}"
    return cell


def to_csv(table: pd.DataFrame) -> str:
    """Arrow writes numbers ten times as fast as pandas, but would quote the header."""
    worded = {
        name: column.map(spreadsheet_safe).astype(TEXT)
        for name, column in table.items()
        if column.dtype.kind not in "biuf"
    }
    header = table.head(0).rename(columns=spreadsheet_safe).to_csv(index=False, lineterminator="\n")
    body = io.BytesIO()
    rows = pa.Table.from_pandas(table.assign(**worded), preserve_index=False)
    csv.write_csv(rows, body, csv.WriteOptions(include_header=False))
    return header + body.getvalue().decode()
