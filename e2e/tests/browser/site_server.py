"""The web site of the browser's tests. It runs inside the sandbox, and writes its port to the file that it is given.

It is also a proxy that forwards nothing: /proxied lists what it was asked for.
"""

import json
import sys
import threading
import time
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

PROXIED = []
NEVER = threading.Event()


class Handler(BaseHTTPRequestHandler):
    def answer(self, body, status=200, **headers):
        self.send_response(status)
        for name, value in {"Content_Type": "text/html; charset=utf-8", **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.send_header("Content-Length", str(len(body.encode())))
        self.end_headers()
        self.wfile.write(body.encode())

    def do_GET(self):
        if not self.path.startswith("/"):
            PROXIED.append(self.path)
            return self.answer("from the proxy", 200 if self.command == "GET" else 502)
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        time.sleep(float(query.get("delay", 0)))
        match url.path:
            case "/page":
                policy = {"Content_Security_Policy": query["policy"]} if "policy" in query else {}
                self.answer("<!doctype html>" + query.get("html", ""), int(query.get("status", 200)), **policy)
            case "/headers":
                received = {name.lower(): value for name, value in self.headers.items()}
                self.answer(json.dumps(received), Content_Type="text/plain", Access_Control_Allow_Origin="*")
            case "/redirect":
                self.answer("", 302, Location=query["to"])
            case "/download":
                disposition = f'attachment; filename="{query["name"]}"'
                self.answer(query["text"], Content_Type="text/csv", Content_Disposition=disposition)
            case "/stalled":
                self.send_response(200)
                self.send_header("Content-Type", "text/csv")
                self.send_header("Content-Disposition", 'attachment; filename="stalled.csv"')
                self.end_headers()
                self.wfile.write(b"a,b\n" * 1000)
                NEVER.wait(600)
            case "/private" if "Authorization" in self.headers:
                self.answer(self.headers["Authorization"])
            case "/private":
                self.answer("who?", 401, WWW_Authenticate='Basic realm="site"')
            # In a folder, since a browser sends a password unasked to every page in the same one.
            case "/guarded/page" if self.headers.get("Authorization") == "Basic " + b64encode(b"ada:secret").decode():
                self.answer(f"inside {query['realm']}")
            case "/guarded/page":
                self.answer("who?", 401, WWW_Authenticate=f'Basic realm="{query["realm"]}"')
            case "/proxied":
                self.answer(json.dumps(PROXIED))
            case "/never":
                NEVER.wait(600)
            case _:
                self.answer("", 404)

    do_POST = do_CONNECT = do_GET


server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
Path(sys.argv[1]).write_text(str(server.server_port))
server.serve_forever()
