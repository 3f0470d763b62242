"""A GPU's trace, made up in torch.profiler's format."""


def gpu_trace(rank=0, product_ms=40):
    """Three steps of 100 ms. A product runs from 10 ms on, and an all-reduce from 40 to 80."""
    events = []

    def add(category, name, start_ms, length_ms, thread=1, **details):
        timing = {"ph": "X", "pid": 1, "tid": thread, "ts": start_ms * 1e3, "dur": length_ms * 1e3}
        events.append({**timing, "cat": category, "name": name, "args": details})

    for step in range(3):
        at = step * 100
        add("user_annotation", f"ProfilerStep#{step}", at, 100)
        add("cpu_op", "aten::mm", at + 1, 3)
        add("cuda_runtime", "cudaLaunchKernel", at + 2, 1, correlation=at + 1)
        add("kernel", "gemm", at + 10, product_ms, thread=7, correlation=at + 1)
        add("cuda_runtime", "cudaLaunchKernel", at + 5, 1, correlation=at + 2)
        add("kernel", "ncclKernel_AllReduce", at + 40, 40, thread=8, correlation=at + 2)
    return {
        "deviceProperties": [{"id": 0, "name": "Test GPU"}],
        "distributedInfo": {"backend": "nccl", "rank": rank},
        "traceEvents": events,
    }
