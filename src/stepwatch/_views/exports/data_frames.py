"""CSV, Parquet and pandas: one row a step of each rank."""

from __future__ import annotations

import csv
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from stepwatch._analysis.job import Job
from stepwatch._views.exports import need
from stepwatch._views.exports.step_columns import PHASE, Columns, among, columns_of
from stepwatch._views.wording import plain

_ROWS_AT_A_TIME = 50_000
_WHOLE_NUMBERS = ("epoch", "samples")


def _tables(job: Job, steps: range | None) -> Iterator[Columns]:
    """Yields each rank's rows, all with the same columns. Ranks are read twice, and not kept."""

    def each() -> Iterator[Columns]:
        for number in (number for number, rank in job.ranks.items() if rank.steps):
            yield _plainly_named(columns_of(job.of_rank(number).training))

    kept = list(each()) if len(job.ranks) == 1 else None
    columns = dict.fromkeys(name for table in kept or each() for name in table)
    for table in kept or each():
        rows = among(table["step"], steps)
        yield {
            name: table[name][rows]
            if name in table
            else np.full(rows.sum(), 0.0 if name.startswith(PHASE) else np.nan)
            for name in columns
        }


def _plainly_named(table: Columns) -> Columns:
    named: Columns = {}
    for name, column in table.items():
        name = plain(name)
        named[f"{name} {len(named)}" if name in named else name] = column
    return named


def to_csv(job: Job, path: str, steps: range | None) -> None:
    with open(path, "w", encoding="utf-8", newline="") as file:
        for number, table in enumerate(_tables(job, steps)):
            if not number:
                csv.writer(file, quoting=csv.QUOTE_ALL).writerow(table)
            for first in range(0, len(table["step"]), _ROWS_AT_A_TIME):
                rows = slice(first, first + _ROWS_AT_A_TIME)
                cells = (_cells(name, column[rows]) for name, column in table.items())
                csv.writer(file).writerows(zip(*cells, strict=True))


def _cells(name: str, column: Any) -> list[Any]:
    """Returns the cells, empty where not finite: a spreadsheet takes "-inf" for a formula."""
    convert = float if column.dtype.kind == "f" and name not in _WHOLE_NUMBERS else int
    return [convert(value) if math.isfinite(value) else None for value in column.tolist()]


def to_parquet(job: Job, path: str, steps: range | None) -> None:
    arrow, parquet = need("pyarrow", "pyarrow"), need("pyarrow.parquet", "pyarrow")
    writer = None
    try:
        for table in _tables(job, steps):
            columns = {name: arrow.array(one, from_pandas=True) for name, one in table.items()}
            columns |= {name: columns[name].cast(arrow.int64()) for name in _WHOLE_NUMBERS}
            batch = arrow.table(columns)
            writer = writer or parquet.ParquetWriter(path, batch.schema)
            writer.write_table(batch)
    finally:
        if writer is not None:
            writer.close()


def to_pandas(job: Job) -> Any:
    pandas = need("pandas", "pandas")
    frames = [pandas.DataFrame(table) for table in _tables(job, None)]
    return pandas.concat(frames, ignore_index=True).astype(dict.fromkeys(_WHOLE_NUMBERS, "Int64"))
