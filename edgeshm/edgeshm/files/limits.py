"""The reader's size limits. A larger input is refused before the work is done."""

from edgeshm.errors import InputError

TEXT_BYTES = 8 << 30
LINE_BYTES = 1 << 20
PACKING_RATIO = 500
WORKBOOK_BYTES = 1 << 30  # unpacked
SHEET_CELLS = 50_000_000
COLUMNS = 10_000
READINGS = 600_000_000  # 8 bytes each: 500 channels every minute for two years


def refuse_past(limit: int, amount: int, what: str, place: str, fix: str) -> None:
    if amount > limit:
        raise InputError(f"{place}: {amount:,} {what} is past the limit of {limit:,}. {fix}")


def check_readings(cells: int, place: str) -> None:
    fix = "Give a shorter span or fewer channels, or export at a slower rate."
    refuse_past(READINGS, cells, "cells (times x channels)", place, fix)


def check_columns(columns: int, place: str) -> None:
    refuse_past(COLUMNS, columns, "columns", place, "Put time down the rows, and export fewer channels.")
