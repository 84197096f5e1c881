"""The switches that put HAProxy in front of the replicas. Serve's Python proxy is many times slower."""

import resource
import socket
import sys
from pathlib import Path
from random import SystemRandom

from rlrecsys.core.errors import InputError
from rlrecsys.serving.defaults import LOOPBACK

CONNECTIONS = 4096
SPARE_PORTS = range(20_000, 32_768)
"""Below those that the system hands out, any of which Ray may take while it starts."""


def fast_path(folder: Path) -> dict[str, str]:
    """The environment to start Ray in. Files go in `folder`, and no port is fixed, so servers can coexist."""
    return {
        "RAY_SERVE_THROUGHPUT_OPTIMIZED": "1",
        "RAY_SERVE_ENABLE_HA_PROXY": "1" if sys.platform == "linux" else "0",  # Ray ships it for Linux only
        "RAY_SERVE_HAPROXY_CONFIG_FILE_LOC": str(folder / "config"),
        "RAY_SERVE_HAPROXY_SOCKET_PATH": str(folder / "admin"),
        "RAY_SERVE_HAPROXY_EXPORTER_SOCKET_PATH": str(folder / "exporter"),
        "RAY_SERVE_HAPROXY_SERVER_STATE_BASE": str(folder),
        "RAY_SERVE_HAPROXY_SERVER_STATE_FILE": str(folder / "state"),
        "RAY_SERVE_HAPROXY_MAXCONN": str(_most_connections()),
        "RAY_SERVE_HAPROXY_METRICS_PORT": "0",
        "RAY_SERVE_FALLBACK_PROXY_HTTP_PORT": str(free_port()),
        "RAY_worker_niceness": "0",  # at Ray's 15, any other busy process starves the replicas
        # On a busy machine the proxy starts slowly, and Serve would kill it for that.
        "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "60",
        # Otherwise each request becomes a line for Python to parse and a datagram to the syslog port.
        "RAY_SERVE_HAPROXY_METRICS_ENABLED": "0",
        "RAY_SERVE_HAPROXY_LOG_TARGET": "/dev/null",
        # Requests under way still finish. The default adds 30 idle seconds to every stop.
        "RAY_SERVE_DIRECT_INGRESS_MIN_DRAINING_PERIOD_S": "0.1",
    }


def _most_connections() -> int:
    """HAProxy will not start unless it may open 2.5 files for each."""
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    return CONNECTIONS if files == resource.RLIM_INFINITY else min(CONNECTIONS, (files - 100) * 2 // 5)


def free_port(wanted: int = 0, host: str = LOOPBACK) -> int:
    """`wanted` if it can be listened on, or for 0 another port that can."""
    for port in [wanted] if wanted else SystemRandom().sample(SPARE_PORTS, 20):
        try:
            with socket.create_server((host, port)):
                return port
        except (OSError, OverflowError) as error:
            reason = str(error).partition(" (while")[0]
    raise InputError(f"cannot listen on {host}:{wanted}: {reason}. Change --port or --host.")
