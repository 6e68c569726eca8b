"""A service's work: parse a request, keep some of it, compress the reply.

For each line of input it handles that many requests, and prints the CPU time that they took.
"""

import json
import sys
import time
import zlib

cache: dict[int, list[str]] = {}


def make_request(number: int) -> str:
    items = [{"sku": f"item-{number + i}", "price": i * 1.5} for i in range(20)]
    return json.dumps({"id": number, "items": items})


def handle(text: str) -> bytes:
    request = json.loads(text)
    names = sorted(item["sku"].upper() for item in request["items"])
    cache[request["id"] % 5000] = names
    total = sum(item["price"] for item in request["items"])
    return zlib.compress(f"{total} {' '.join(names)}".encode(), 1)


def serve(requests: int) -> None:
    for number in range(requests):
        handle(make_request(number))


print("ready", flush=True)
for line in sys.stdin:
    began = time.process_time()
    serve(int(line))
    print(time.process_time() - began, flush=True)
