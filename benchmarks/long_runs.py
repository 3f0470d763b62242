"""Makes a long run from a short one, by repeating one of its epochs."""

from pathlib import Path

import numpy as np

from stepwatch._runfile import folders, ops
from stepwatch._runfile import format as fmt
from stepwatch._runfile.chunks import Chunks
from stepwatch._runfile.reader import FileReader
from stepwatch._runfile.records import Records

_FLUSH_NS = 500_000_000
_OF_A_PASS = (ops.PASS, ops.FETCH, ops.BATCH, ops.EXHAUSTED)
_RUNNING_TOTALS = (ops.CPU_TIME, ops.RUN_DELAY, ops.DISK_READ)


def packed(records):
    """As `format.pack_rows`, but quick."""
    deltas = np.diff(records.time, prepend=0)
    columns = vars(records.replace(time=(deltas << 1) ^ (deltas >> 63))).values()
    planes = [plane for one in columns for plane in one.copy().view("u1").reshape(len(one), -1).T]
    used = [number for number, plane in enumerate(planes) if plane.any()]
    mask = fmt.PLANE_MASK.pack(sum(1 << number for number in used))
    return mask + b"".join(planes[number].tobytes() for number in used)


def records_of(reader):
    return Records.concat(one for one in reader.read() if isinstance(one, Records))


def repeated(records, first, last, more):
    """Yields the records in parts, with those between two times `more` more times."""
    epoch = records[(records.time >= first) & (records.time < last)]

    def later(part, epochs):
        value = part.value.copy()
        for op in _RUNNING_TOTALS:
            if len(total := records.of(op)):
                grown = np.ptp(np.interp((first, last), total.time, total.value))
                value[part.op == op] += round(grown * epochs)
        subject = (part.subject + part.are(*_OF_A_PASS) * epochs).astype(np.uint32)
        return part.replace(time=part.time + (last - first) * epochs, value=value, subject=subject)

    yield records[records.time < last]
    yield from (later(epoch, number + 1) for number in range(more))
    yield later(records[records.time >= last], more)


def lengthen(run, folder, more):
    """Copies a run of at least three epochs, and repeats the second. Workers must be persistent."""
    Path(folder).mkdir()
    (trainer,) = Path(run).glob("process-*")
    first, last = records_of(FileReader(str(trainer))).of(ops.PASS).time[1:3]
    for path in map(Path, folders.files_of(run)):
        reader = FileReader(str(path))
        records, since = records_of(reader), reader.file.start
        with open(Path(folder, path.name), "wb") as file:
            file.write(fmt.PREAMBLE.pack(fmt.MAGIC, fmt.VERSION))
            file.writelines(fmt.chunk(*one) for one in Chunks(path) if one[0] != fmt.RECORDS)
            for part in repeated(records, first, last, more) if len(records) else ():
                flush = (part.time - part.time.min()) // _FLUSH_NS
                for own in (part[flush == number] for number in np.unique(flush)):
                    until = int(own.time.max())
                    head = fmt.RECORDS_HEAD.pack(since, until, 0, len(own), 0)
                    file.write(fmt.chunk(fmt.RECORDS, head + packed(own), len(head) + 2 * len(own)))
                    since = until
