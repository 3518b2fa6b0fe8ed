"""A web app that tells what it was sent. Usage: previewed_app.py PORT [local]"""

import base64
import hashlib
import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"


calls = []


class App(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def start(self, status, *headers):
        self.send_response(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()

    def do_GET(self):
        # With a second argument it is a dev server, which takes only its own name.
        if sys.argv[2:] and not self.headers["Host"].startswith("localhost:"):
            return self.start(403, ("Content-Length", 0), ("Connection", "close"))
        if self.path.endswith("/forbidden"):
            calls.append(self.headers["X-Password"])
            return self.start(403, ("Content-Length", 0), ("x-tries", calls.count("wrong")), ("Connection", "close"))
        if self.path.endswith("/away"):
            return self.start(302, ("Location", f"http://{self.headers['Host']}/landing"), ("Content-Length", 0))
        if self.headers["Upgrade"] == "websocket":
            return self.shout_one_message()
        if self.path.endswith("/events"):
            self.start(200, ("Content-Type", "text/event-stream"), ("Connection", "close"))
            self.wfile.write(b"data: first\n\n")
            return self.rfile.read()
        if self.path.endswith("/leave"):
            return self.start(302, ("Location", "/landing"), ("Content-Length", 0))
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        headers = {name.lower(): value for name, value in self.headers.items()}
        seen = json.dumps({"method": self.command, "path": self.path, "headers": headers, "size": len(body)}).encode()
        cookies = [("Set-Cookie", cookie) for cookie in ("app=1", "__Host-sandyard=x", "sandyard-ticket=x")]
        self.start(202, ("Content-Length", len(seen)), ("x-sandyard-asleep", "1"), *cookies)
        return self.wfile.write(seen)

    do_PUT = do_HEAD = do_OPTIONS = do_GET

    def shout_one_message(self):
        accept = base64.b64encode(hashlib.sha1((self.headers["Sec-WebSocket-Key"] + WEBSOCKET_GUID).encode()).digest())
        self.start(101, ("Upgrade", "websocket"), ("Connection", "Upgrade"), ("Sec-WebSocket-Accept", accept.decode()))
        length, mask = self.rfile.read(2)[1] & 127, self.rfile.read(4)
        text = bytes(byte ^ mask[index % 4] for index, byte in enumerate(self.rfile.read(length)))
        self.wfile.write(bytes([0x81, length]) + text.upper() + b"\x88\x00")
        self.close_connection = True


ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), App).serve_forever()
