"""How much memory this process may use."""

from pathlib import Path

import psutil

CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def memory_bytes() -> int:
    """The machine's, or its container's if that has less."""
    limits = (file.read_text().strip() for file in map(Path, CONTAINER_LIMITS) if file.is_file())
    return min([psutil.virtual_memory().total, *(int(limit) for limit in limits if limit.isdigit())])
