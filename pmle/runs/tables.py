"""Tables as CSV that is safe to open in a spreadsheet."""

import pandas as pd

from pmle.result.record import spreadsheet_safe


def to_csv(table: pd.DataFrame) -> str:
    worded = {
        name: column.map(spreadsheet_safe)
        for name, column in table.items()
        if column.dtype.kind not in "biuf"
    }
    return (
        table.assign(**worded)
        .rename(columns=spreadsheet_safe)
        .to_csv(index=False, lineterminator="\n")
    )
