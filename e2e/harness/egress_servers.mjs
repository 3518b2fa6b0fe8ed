// The servers of egress.py's small Internet. They run in its folder, and write what they see to the file `events`.
//
//   53         DNS for the zone: `*.corp` is private, `link-local` is that, `missing` does not exist, the rest is public
//   80, 8080, 8081  HTTP      443, 8443  HTTPS and HTTP/2      9443  HTTPS with a certificate that nobody trusts
//   22  git over SSH      2525  greets, then echoes      7000  echoes      3128  a proxy to this same machine

import { spawn } from "node:child_process";
import { createHash } from "node:crypto";
import dgram from "node:dgram";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import http2 from "node:http2";
import net from "node:net";
import path from "node:path";
import { Readable } from "node:stream";

const settings = JSON.parse(fs.readFileSync("settings.json", "utf8"));
const record = (kind, fields) => fs.appendFileSync("events", JSON.stringify({ kind, ...fields }) + "\n");
const basic = (user, password) => `Basic ${Buffer.from(`${user}:${password}`).toString("base64")}`;
const WANTED = { api: `Bearer ${settings.token}`, git: basic("x-access-token", settings.token) };
const MEGABYTE = Buffer.alloc(1 << 20, "sandyard");

// Tests cut connections on purpose.
process.on("uncaughtException", (error) => {
  if (!["ECONNRESET", "EPIPE", "ERR_STREAM_WRITE_AFTER_END"].includes(error.code)) console.error(error);
});

function resolve(query) {
  const labels = [];
  let at = 12;
  for (; query[at]; at += query[at] + 1) labels.push(query.toString("latin1", at + 1, at + 1 + query[at]));
  const name = labels.join(".").toLowerCase();
  record("query", { name });
  const isMissing = name.startsWith("missing.");
  const special = name.includes(".corp.") ? settings.private : name.startsWith("link-local.") && settings.linkLocal;
  const address = (special || settings.public).split(".").map(Number);
  const answer = !isMissing && query.readUInt16BE(at + 1) === 1 ? [0xc0, 12, 0, 1, 0, 1, 0, 0, 1, 0, 0, 4, ...address] : [];
  const head = [query[0], query[1], 0x85, isMissing ? 0x83 : 0x80, 0, 1, 0, answer.length ? 1 : 0, 0, 0, 0, 0];
  return Buffer.concat([Buffer.from(head), query.subarray(12, at + 5), Buffer.from(answer)]);
}

function git(request, response, url) {
  const env = {
    PATH: process.env.PATH,
    GIT_PROJECT_ROOT: process.cwd(),
    GIT_HTTP_EXPORT_ALL: "1",
    REMOTE_USER: "tester",
    PATH_INFO: url.pathname,
    QUERY_STRING: url.search.slice(1),
    REQUEST_METHOD: request.method,
    CONTENT_TYPE: request.headers["content-type"] ?? "",
  };
  const backend = spawn("git", ["http-backend"], { env, stdio: ["pipe", "pipe", "inherit"] });
  request.pipe(backend.stdin);
  backend.stdout.toArray().then((chunks) => {
    const output = Buffer.concat(chunks);
    const end = output.indexOf("\r\n\r\n");
    response.writeHead(200, { "content-type": /Content-Type: (.*)/.exec(output.toString("latin1", 0, end))[1] });
    response.end(output.subarray(end + 4));
  });
}

/** Records a request, and says whether it has the credential that its host asks for. */
function admit(request) {
  const host = request.headers[":authority"] ?? request.headers.host;
  const headers = request.rawHeaders.flatMap((name, at, all) => (at % 2 ? [] : [[name.toLowerCase(), all[at + 1]]]));
  record("request", { host, path: request.url, version: request.httpVersion, headers });
  const wanted = WANTED[host.split(".")[0]];
  return !wanted || request.headers.authorization === wanted;
}

const streams = new Set();

async function serve(request, response) {
  const url = new URL(request.url, "http://server");
  const file = path.join("www", url.pathname.replace(/\/$/, "/index.html"));
  if (!admit(request)) {
    response.writeHead(401).end("no credential");
  } else if (url.pathname.startsWith("/repo.git/")) {
    git(request, response, url);
  } else if (url.pathname === "/redirect") {
    response.writeHead(302, { location: url.searchParams.get("to") }).end();
  } else if (url.pathname === "/megabytes") {
    const count = Number(url.search.slice(1));
    response.writeHead(200, { "content-length": count * MEGABYTE.length });
    Readable.from(Array(count).fill(MEGABYTE)).pipe(response);
  } else if (url.pathname === "/digest") {
    const hash = createHash("sha256");
    for await (const chunk of request) hash.update(chunk);
    response.end(hash.digest("hex"));
  } else if (url.pathname === "/events") {
    response.writeHead(200, { "content-type": "text/event-stream" }).write("data: first\n\n");
    streams.add(response);
  } else if (url.pathname === "/end-events") {
    for (const stream of streams) stream.end("data: last\n\n");
    streams.clear();
    response.end("ended");
  } else if (url.pathname.startsWith("/hello")) {
    response.writeHead(200, { "content-type": "text/html" }).end("hello from outside");
  } else if (fs.statSync(file, { throwIfNoEntry: false })?.isFile()) {
    response.writeHead(200, { "content-type": file.endsWith(".html") ? "text/html" : "application/octet-stream" });
    response.end(fs.readFileSync(file));
  } else {
    response.writeHead(404).end("not found");
  }
}

/** A WebSocket that sends back one short text message, and closes. */
function echoSocket(request, socket) {
  if (!admit(request)) return socket.end("HTTP/1.1 401 Unauthorized\r\n\r\n");
  const key = `${request.headers["sec-websocket-key"]}258EAFA5-E914-47DA-95CA-C5AB0DC85B11`;
  const accept = `Sec-WebSocket-Accept: ${createHash("sha1").update(key).digest("base64")}`;
  socket.write(`HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n${accept}\r\n\r\n`);
  socket.once("data", (frame) => {
    const text = frame.subarray(6, 6 + (frame[1] & 0x7f)).map((byte, at) => byte ^ frame[2 + (at % 4)]);
    socket.end(Buffer.from([0x81, text.length, ...text, 0x88, 0]));
  });
}

function proxy() {
  const isKnown = (request) => {
    record("proxy", { method: request.method, target: request.url });
    return request.headers["proxy-authorization"] === basic("company", "proxy-password");
  };
  const server = http.createServer((request, response) => response.writeHead(isKnown(request) ? 200 : 407).end("proxied"));
  return server.on("connect", (request, client) => {
    if (!isKnown(request)) return client.end("HTTP/1.1 407 Proxy Authentication Required\r\n\r\n");
    client.write("HTTP/1.1 200 OK\r\nVia: test\r\n\r\n");
    client.pipe(net.connect(Number(request.url.split(":")[1]), settings.public)).pipe(client);
  });
}

function ssh(socket) {
  spawn("/usr/sbin/sshd", ["-i", "-f", path.resolve("sshd_config")], { stdio: [socket, socket, "inherit"] });
  socket.destroy();
}

const plain = () => http.createServer({ keepAliveTimeout: 300_000 }, serve).on("upgrade", echoSocket);
const secure = (name) => {
  const options = { key: fs.readFileSync(`${name}.key`), cert: fs.readFileSync(`${name}.crt`), allowHTTP1: true };
  return http2.createSecureServer(options, serve).on("upgrade", echoSocket);
};
const servers = {
  22: net.createServer({ pauseOnConnect: true }, ssh),
  80: plain(),
  443: secure("tls"),
  2525: net.createServer((socket) => socket.write("220 greetings\r\n", () => socket.pipe(socket))),
  3128: proxy(),
  7000: net.createServer((socket) => socket.pipe(socket)),
  8080: plain(),
  8081: plain(),
  8443: secure("tls"),
  9443: secure("untrusted"),
};
const dns = dgram.createSocket("udp4", (query, from) => dns.send(resolve(query), from.port, from.address));
const listening = Object.entries(servers).map(([port, server]) => server.listen(Number(port), "0.0.0.0"));
await Promise.all([dns.bind(53, settings.public), ...listening].map((server) => once(server, "listening")));
console.log("ready");
