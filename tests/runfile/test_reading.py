import json
import resource
import zlib
from pathlib import Path

import pytest
from support import ROOT, stepwatch, wait_for

import stepwatch as sw
from stepwatch._runfile import format as fmt


@pytest.fixture
def file(clock, monkeypatch):
    """An empty chunk, then five of records, each of ten steps of 3 s."""
    monkeypatch.setattr("stepwatch._recorder.flusher.INTERVAL_S", 1000)
    with sw.record(out="run", quiet=True) as run:
        wait_for(lambda: list(Path("run").glob("*.swr")))
        for _ in range(5):
            for _ in sw.steps(clock.loader(10, wait=1)):
                clock.spend("forward", 2)
            run.report()
    (path,) = Path("run").glob("*.swr")
    return path


def chunks(data):
    position = fmt.PREAMBLE.size
    while position < len(data):
        _, kind, length, _ = fmt.CHUNK.unpack_from(data, position)
        yield kind, position
        position += fmt.CHUNK.size + length


def flip(path, position):
    data = bytearray(path.read_bytes())
    data[position] ^= 0xFF
    path.write_bytes(data)


def test_every_cut_of_a_file_opens_with_all_that_is_there(file):
    data = file.read_bytes()
    starts = [position for _, position in chunks(data)]
    steps = []
    for length in range(0, len(data) + 1, 3):
        file.write_bytes(data[:length])
        if length < starts[1]:
            with pytest.raises(sw.RunFileError, match="cut short"):
                sw.load("run")
            continue
        report = sw.load("run").to_dict()
        assert sum(report["time_s"].values()) == report["wall_s"]
        assert any("torn" in note for note in report["notes"]) == (
            length not in [*starts, len(data)]
        )
        steps.append(report["train"]["steps"])
    assert steps == sorted(steps)
    assert set(steps) == {0, 10, 20, 30, 40, 50}


@pytest.mark.parametrize(
    "offset", [0, 4, 6, 10, 20], ids=["sync", "kind", "length", "crc", "payload"]
)
def test_a_damaged_chunk_loses_its_own_time_and_says_so(file, offset):
    third = [position for kind, position in chunks(file.read_bytes()) if kind == fmt.RECORDS][3]
    flip(file, third + offset)
    report = sw.load("run").to_dict()
    assert report["time_s"] == {"data": 40, "forward": 80, "unrecorded": 30}
    assert (report["train"]["steps"], report["train"]["step_s"]["max"]) == (40, 3)
    assert "is damaged" in report["notes"][0]
    assert "30.0 s are unrecorded" in report["notes"][1]


def test_no_single_damaged_chunk_loses_the_names(file):
    data = file.read_bytes()
    for _, position in chunks(data):
        file.write_bytes(data)
        flip(file, position + fmt.CHUNK.size)
        assert sw.load("run").to_dict()["time_s"]["forward"] >= 80


def test_unknown_chunks_and_notes_are_skipped(file):
    before = sw.load("run").to_dict()
    with file.open("ab") as appended:
        appended.write(fmt.chunk(200, b"new") + fmt.json_chunk(fmt.NOTES, [["new", {"a": 1}]]))
    assert sw.load("run").to_dict() == before


def test_a_chunk_that_inflates_past_the_limit_is_skipped(file):
    payload = zlib.compress(bytes(fmt.MAX_CHUNK_BYTES + 1))
    head = fmt.CHUNK.pack(fmt.SYNC, 3, len(payload), fmt.checksum(3, payload))
    file.write_bytes(file.read_bytes() + head + payload)
    report = sw.load("run").to_dict()
    assert (report["train"]["steps"], len(report["notes"])) == (50, 1)


@pytest.mark.parametrize("noise", [1, 65_535, 65_536, 200_000, 400_000])
def test_a_chunk_that_is_partly_stored_is_an_ordinary_zlib_stream(noise):
    content = bytes(range(250)) * 800
    assert zlib.decompress(fmt.chunk(fmt.RECORDS, content, noise)[fmt.CHUNK.size :]) == content


def test_a_stray_file_beside_a_run_is_named(file):
    Path("run/stray.swr").write_text("hello, world")
    report = sw.load("run").to_dict()
    assert (report["train"]["steps"], report["notes"]) == (
        50,
        ["run/stray.swr is not a stepwatch run file"],
    )


@pytest.mark.parametrize(
    ("content", "target", "cause"),
    [
        (None, "folder", "holds no run"),
        (None, "nowhere", "no run called 'nowhere'"),
        (b"PK\x03\x04 some archive", "folder", "not a stepwatch run file"),
        (b"PK\x03\x04 some archive", "folder/x.swr", "not a stepwatch run file"),
        (b"", "folder", "cut short"),
        (fmt.PREAMBLE.pack(fmt.MAGIC, 99), "folder", "format version 99"),
    ],
)
def test_what_is_no_run_gives_one_clear_line(content, target, cause):
    Path("folder").mkdir()
    if content is not None:
        Path("folder/x.swr").write_bytes(content)
    done = stepwatch("report", target)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert cause in done.stderr


def assert_holds(found, expected):
    """Later releases may add keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_holds(found[key], value)
    elif isinstance(expected, list):
        assert found == expected
    else:
        assert found == pytest.approx(expected)


@pytest.mark.parametrize("version", range(1, fmt.VERSION + 1))
def test_the_sample_run_of_each_format_version_opens_whole(version):
    sample = ROOT / "tests" / "samples" / f"format-{version}"
    report = sw.load(sample).to_dict()
    assert report["notes"] == []
    assert_holds(report, json.loads((sample / "expected.json").read_text()))


def bombs():
    empty_records = fmt.RECORDS_HEAD.pack(0, 0, 0, 2_000_000, 0) + fmt.PLANE_MASK.pack(0)
    chain = {"names": {}, "nodes": [[max(0, node - 1), 1] for node in range(8000)]}
    return {
        "zeros": fmt.chunk(9, bytes(fmt.MAX_CHUNK_BYTES - 1)) * 40,
        "empty records": fmt.chunk(fmt.RECORDS, empty_records) * 10_000,
        "false chunks": fmt.CHUNK.pack(fmt.SYNC, 3, 1 << 20, 0) * 200_000,
        "a deep tree": fmt.json_chunk(fmt.NOTES, [("tree", chain)]),
        "deep JSON": fmt.chunk(fmt.NOTES, b"[" * 10**6),
        "wide JSON": fmt.chunk(fmt.NOTES, b"[" + b"[]," * 10**7),
    }


def test_a_bomb_is_refused_or_skipped_under_a_memory_cap(file):
    def cap_memory():
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))

    sound = file.read_bytes()
    for name, bomb in bombs().items():
        file.write_bytes(sound + bomb)
        done = stepwatch("report", "run", preexec_fn=cap_memory)
        if "JSON" in name:
            assert (done.returncode, "note" in done.stdout) == (0, True), name
        else:
            assert (done.returncode, done.stderr.count("\n")) == (2, 1), (name, done.stderr)
            assert "is refused" in done.stderr or "deep" in done.stderr
