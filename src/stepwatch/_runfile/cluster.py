"""What a launcher's environment says about this process's place in its job."""

from __future__ import annotations

import os
import zlib

from stepwatch._hints import Any

_RANK_AND_SIZE = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),  # SLURM_NTASKS is the allocation's
)
_LOCAL_SIZE = (
    "LOCAL_WORLD_SIZE",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
    "MV2_COMM_WORLD_LOCAL_SIZE",
)


def _number(variable: str) -> int | None:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else None


def rank_and_size() -> tuple[int | None, int | None]:
    for rank_name, size_name in _RANK_AND_SIZE:
        if (rank := _number(rank_name)) is not None:
            return rank, _number(size_name)
    return None, None


def ranks_on_this_host() -> int:
    if ranks := next(filter(None, map(_number, _LOCAL_SIZE)), None):
        return ranks
    node = _number("SLURM_NODEID") or 0
    for part in os.environ.get("SLURM_STEP_TASKS_PER_NODE", "").split(","):  # as in "4(x2),3"
        tasks, _, nodes = part.removesuffix(")").partition("(x")
        if not (tasks + nodes).isdecimal():
            break
        if (node := node - int(nodes or 1)) < 0:
            return max(1, int(tasks or 1))
    return 1


def cores_of_this_host() -> int:
    """Those that all of the job's ranks here have between them."""
    return _number("SLURM_CPUS_ON_NODE") or os.cpu_count() or 1


def is_first() -> bool:
    return not rank_and_size()[0]


def describe() -> dict[str, Any]:
    """For a file's metadata."""
    rank, size = rank_and_size()
    return {
        "rank": rank,
        "ranks": size,
        "job": os.environ.get("SLURM_JOB_ID"),
        "requeues": _number("SLURM_RESTART_COUNT") or 0,
    }


def torchrun_agent() -> str | None:
    """Tells the torchrun that started this process from any other, on any node and at any time."""
    if not os.environ.get("TORCHELASTIC_RUN_ID"):
        return None
    # Each agent makes a folder with a random name for its workers' files.
    own = os.environ.get("TORCHELASTIC_ERROR_FILE", "").partition("attempt_")[0]
    own = own or f"{os.environ.get('GROUP_RANK')} {os.getppid()}"
    return f"{zlib.crc32(os.fsencode(own)):08x}"


def has_restarted() -> bool:
    return bool(_number("TORCHELASTIC_RESTART_COUNT"))


def shared_key() -> str | None:
    """The same for all processes that one launcher started, if it started several."""
    get = os.environ.get
    if (_number("SLURM_STEP_NUM_TASKS") or 0) > 1 and get("SLURM_JOB_ID") and get("SLURM_PROCID"):
        return ".".join(filter(None, (get("SLURM_JOB_ID"), get("SLURM_STEP_ID"))))
    if (rank_and_size()[1] or 0) <= 1:
        return None
    given = get("PMIX_NAMESPACE") or get("OMPI_MCA_ess_base_jobid") or get("PMI_KVSNAME")
    if get("TORCHELASTIC_RUN_ID"):  # "none" unless there is a rendezvous
        is_local = get("LOCAL_WORLD_SIZE") == get("WORLD_SIZE")
        agent = os.getppid() if is_local else f"{get('MASTER_ADDR')}:{get('MASTER_PORT')}"
        given = f"{get('TORCHELASTIC_RUN_ID')} {agent}"
    return f"{zlib.crc32(os.fsencode(given)):08x}" if given else None


def time_limit() -> dict[str, Any]:
    """Returns the fields of the note `Process` that Slurm gives, from its version 23.02 on."""
    names = {"deadline": "SLURM_JOB_END_TIME", "queued_start": "SLURM_JOB_START_TIME"}
    given = {field: os.environ.get(name, "") for field, name in names.items()}
    return {field: float(text) for field, text in given.items() if text.isdecimal()}
