"""The little of a Kubernetes client that the local cluster's own components need."""

import json
import ssl
import sys
import time
import urllib.request
from collections.abc import Callable
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from typing import Any
from urllib.error import HTTPError

type Object = dict[str, Any]

WATCH_SECONDS = 60


class Api:
    def __init__(self, url: str, state: Path) -> None:
        self._url = url
        self._tls = ssl.create_default_context(cafile=state / "pki" / "ca.crt")
        self._tls.load_cert_chain(state / "pki" / "admin.pem")

    def _open(self, method: str, path: str, body: Object | None = None) -> HTTPResponse:
        headers = {"Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json"}
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(f"{self._url}/{path}", data, headers, method=method)
        reply: HTTPResponse = urllib.request.urlopen(request, context=self._tls, timeout=2 * WATCH_SECONDS)
        return reply

    def write(self, method: str, path: str, body: Object | None = None) -> None:
        try:
            self._open(method, path, body).close()
        except HTTPError as error:
            # Gone already, or made already.
            if error.code not in (404, 409):
                raise

    def follow(self, path: str, listed: Callable[[list[Object]], None], changed: Callable[[str, Object], None]) -> None:
        """Lists and watches for ever. `changed` gets the event's type and its object."""
        while True:
            try:
                with self._open("GET", path) as reply:
                    listing = json.load(reply)
                listed(listing["items"])
                since = listing["metadata"]["resourceVersion"]
                with self._open("GET", f"{path}?watch&resourceVersion={since}&timeoutSeconds={WATCH_SECONDS}") as reply:
                    for event in map(json.loads, reply):
                        if event["type"] != "ERROR":
                            changed(event["type"], event["object"])
            except (OSError, HTTPException, ValueError) as error:
                print(f"{path}: {error}", file=sys.stderr)
                time.sleep(1)
