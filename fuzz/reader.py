"""Fuzzes the reader with atheris: any file gives a report or a `RunFileError`.

Checksums would stop nearly every mutation, so an input is a list of chunks' contents.
"""

import json
import sys
import tempfile
import warnings
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["stepwatch"]):
    import stepwatch as sw
    from stepwatch._runfile import folders
    from stepwatch._runfile import format as fmt
    from stepwatch._runfile.chunks import Chunks

    SAMPLE = Path(__file__).parent.parent / "tests" / "samples" / "format-1"
    str(sw.load(SAMPLE))  # imports the analysis and the views

APART = b"\xfe|\xfe"


def read(data):
    chunks = b"".join(fmt.chunk(part[0], part[1:]) for part in data.split(APART) if part)
    file.write_bytes(fmt.PREAMBLE.pack(fmt.MAGIC, fmt.VERSION) + chunks)
    try:
        report = sw.load(file)
    except sw.RunFileError:
        return
    json.dumps(report.to_dict())
    str(report), report._repr_markdown_()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        file, corpus = Path(scratch, "process.swr"), Path(scratch, "corpus")
        corpus.mkdir()
        for path in folders.files_of(SAMPLE):
            parts = (bytes([kind]) + content for kind, content in Chunks(path))
            (corpus / Path(path).name).write_bytes(APART.join(parts))
        atheris.Setup([*sys.argv, str(corpus)], read)
        atheris.Fuzz()
