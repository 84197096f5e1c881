"""Ask a running server for one user's list: python serve/client.py USER"""

import argparse
import http.client
import json
from urllib.parse import urlsplit

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("user")
parser.add_argument("-k", type=int, default=10)
parser.add_argument("--url", default="http://127.0.0.1:8000")
arguments = parser.parse_args()

connection = http.client.HTTPConnection(urlsplit(arguments.url).netloc, timeout=30)
body = json.dumps({"user": arguments.user, "k": arguments.k})
connection.request("POST", "/recommend", body, {"Content-Type": "application/json"})
response = connection.getresponse()
if response.status != 200:
    raise SystemExit(f"{response.status}: {response.read().decode()}")

for rank, slot in enumerate(json.load(response)["items"], 1):
    print(f"{rank:>3}  {slot['item']}  {slot['score']:.3f}")
