"""Ask a running server for one user's list, and report on it: python serve/client.py USER --click 2"""

import argparse
import http.client
import json
import os
from urllib.parse import urlsplit

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("user")
parser.add_argument("-k", type=int, default=10)
parser.add_argument("--click", type=int, metavar="RANK", help="report a click on this item of the list")
parser.add_argument("--url", default="http://127.0.0.1:8000")
arguments = parser.parse_args()

connection = http.client.HTTPConnection(urlsplit(arguments.url).netloc, timeout=30)
key = os.environ.get("RLRECSYS_API_KEY")


def post(path, **body):
    connection.request("POST", path, json.dumps(body), {"Authorization": f"Bearer {key}"} if key else {})
    response = connection.getresponse()
    if response.status != 200:
        raise SystemExit(f"{response.status}: {response.read().decode()}")
    return json.load(response)


reply = post("/recommend", user=arguments.user, k=arguments.k)
for rank, slot in enumerate(reply["items"], 1):
    print(f"{rank:>3}  {slot['item']}  {slot['score']:.3f}")
    if rank == arguments.click:
        post("/feedback", impression=reply["impression"], item=slot["item"], click=1)
