"""Servers in processes of their own, on loopback, for the benchmarks beside this file."""

import http.client
import json
import os
import secrets
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil

from rlrecsys.serving.listener import free_port

ADMIN_KEY = secrets.token_hex(16)


def post(port, path, body=None, timeout=60, method="POST"):
    """The status and the parsed reply; status 0 if the connection failed."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=timeout)
    try:
        connection.request(method, path, json.dumps(body), {"Authorization": f"Bearer {ADMIN_KEY}"})
        response = connection.getresponse()
        return response.status, json.load(response) if response.status == 200 else None
    except (OSError, http.client.HTTPException):
        return 0, None
    finally:
        connection.close()


@contextmanager
def running(*arguments, port=None, checkout=None):
    """`python ARGUMENTS --port N`, once it recommends. Gives the port and the process."""
    port, env = port or free_port(), os.environ | {"RLRECSYS_ADMIN_KEY": ADMIN_KEY}
    command = [sys.executable, *map(str, arguments), "--port", str(port)]
    env |= {"PYTHONPATH": str(checkout)} if checkout else {}
    process = psutil.Popen(command, env=env, cwd=checkout, stdout=subprocess.DEVNULL)
    try:
        deadline = time.monotonic() + 300
        while post(port, "/recommend", {"user": -1})[0] != 200:
            if process.poll() is not None or time.monotonic() > deadline:
                raise SystemExit(f"{command} did not start")
            time.sleep(0.2)
        yield port, process
    finally:
        with suppress(psutil.NoSuchProcess):
            process.terminate()
        process.wait()


def rlrecsys_serve(run, *options, port=None):
    return running("-m", "rlrecsys", "serve", run, *options, port=port)
