// Runs JavaScript and TypeScript cells for the agent, which names a Unix socket as the first argument.
// Requests and replies are lines of JSON on that socket; what a cell prints goes to the real stdout and stderr.
// @ts-check
"use strict";

const fs = require("node:fs");
const net = require("node:net");
const process = require("node:process");
const { Buffer } = require("node:buffer");
const { createInterface } = require("node:readline");
const { setImmediate } = require("node:timers");
const { inspect, types } = require("node:util");
const { enterDirectory, evaluate } = require("./evaluate.cjs");

/**
 * @typedef {object} Request
 * @property {string} code
 * @property {boolean} typescript
 * @property {string} cwd
 * @property {Record<string, string>} env Variables that last for this cell.
 * @property {number} timeout_ms
 * @property {number} interrupts How many the agent has sent before this cell.
 * @property {number} max_chars
 * @property {boolean} last The process ends once this cell's timers and sockets are done, as a script's does.
 */

const { parse, stringify } = JSON;
const channel = net.connect(process.argv[2]);
process.argv.length = 2;

/**
 * @typedef {object} Cell
 * @property {Request} request
 * @property {import("./deadline.cjs").Deadline} [deadline]
 * @property {[string, string | undefined][]} earlierEnv
 * @property {boolean} isEvaluated
 * @property {object} [uncaught] The first error that nothing caught while it ran.
 */

/** @type {Cell | undefined} */
let running;

/**
 * @param {object} reply
 * @param {() => void} [onSent]
 */
function send(reply, onSent) {
  // Half a surrogate pair is not text, and would make the whole reply unreadable.
  const mend = (/** @type {string} */ _, /** @type {unknown} */ value) =>
    typeof value === "string" ? Buffer.from(value).toString() : value;
  channel.write(stringify(reply, mend) + "\n", onSent);
}

/** @param {object} reply */
function finish(reply) {
  const error = running?.uncaught;
  running?.deadline?.cancel();
  for (const [name, value] of running?.earlierEnv ?? []) {
    if (value === undefined) delete process.env[name];
    else process.env[name] = value;
  }
  running = undefined;
  send({ ...reply, done: !error });
  if (error) send({ error, done: true });
}

/**
 * A stream keeps state between writes, which stopping a cell halfway would corrupt, and may hold output back.
 * @param {NodeJS.WriteStream & { fd: number, _handle?: { setBlocking(on: boolean): void } }} stream
 */
function writeDirectly(stream) {
  stream._handle?.setBlocking(true);
  /** @type {(chunk: string | Uint8Array, ...rest: any[]) => boolean} */
  stream.write = (chunk, ...rest) => {
    const encoding = rest.find((argument) => typeof argument === "string");
    const bytes = typeof chunk === "string" ? Buffer.from(chunk, /** @type {BufferEncoding} */ (encoding)) : chunk;
    for (let written = 0; written < bytes.length; ) written += fs.writeSync(stream.fd, bytes, written);
    const callback = rest.find((argument) => typeof argument === "function");
    if (callback) process.nextTick(callback);
    return true;
  };
}

/**
 * @param {unknown} thrown
 * @param {number} maxChars
 */
function describe(thrown, maxChars) {
  const isError = types.isNativeError(thrown) || thrown instanceof Error;
  const text = typeof thrown === "string" ? thrown : inspect(thrown);
  const isOurs = (/** @type {string} */ line) =>
    /^\s+at /.test(line) && (line.includes(__dirname) || line.includes("node:inspector"));
  const lines = text.slice(0, maxChars).split("\n");
  const firstOfOurs = lines.findIndex(isOurs);
  return {
    ename: isError ? String(thrown.name) : "Error",
    evalue: (isError ? String(thrown.message) : text).slice(0, maxChars),
    traceback: firstOfOurs < 0 ? lines : lines.slice(0, firstOfOurs),
  };
}

/**
 * Node.js has no `display`, so a cell shows a picture by ending with its bytes.
 * @param {unknown} value
 * @param {number} maxChars
 */
function pictureOf(value, maxChars) {
  if (!types.isUint8Array(value) || value.length > 4 * maxChars) return [];
  const bytes = Buffer.from(value);
  const type = { "89504e": "image/png", ffd8ff: "image/jpeg" }[bytes.toString("hex", 0, 3)];
  return type ? [{ data: { [type]: bytes.toString("base64") } }] : [];
}

/** @param {unknown} thrown */
function fail(thrown) {
  if (!running) return;
  const error = describe(thrown, running.request.max_chars);
  if (!running.request.last) return finish({ error });
  process.stderr.write(error.traceback.join("\n") + "\n");
  send({ error }, () => process.exit(1));
}

/** @param {Request} request */
async function run(request) {
  const deadline = request.last
    ? undefined
    : require("./deadline.cjs").start(request.timeout_ms, request.interrupts, () => finish({}));
  /** @type {Cell["earlierEnv"]} */
  const earlierEnv = Object.keys(request.env).map((name) => [name, process.env[name]]);
  Object.assign(process.env, request.env);
  const cell = { request, deadline, earlierEnv, isEvaluated: false };
  running = cell;
  if (request.last) channel.unref();
  const isCurrent = () => running === cell && !deadline?.passed;
  try {
    enterDirectory(request.cwd);
    const { value } = await evaluate(request.code, request.typescript);
    // A promise that was rejected with no handler is reported only once the microtasks have run.
    await new Promise(setImmediate);
    if (!isCurrent()) return;
    const result = value === undefined ? undefined : inspect(value).slice(0, request.max_chars);
    cell.isEvaluated = true;
    (request.last ? send : finish)({ result, displays: pictureOf(value, request.max_chars) });
  } catch (thrown) {
    if (isCurrent()) fail(thrown);
  }
}

/** @param {unknown} thrown */
function onUncaught(thrown) {
  const cellHandlesIt = process.listenerCount("uncaughtException") > 1;
  if (cellHandlesIt || !running || running.deadline?.passed) return;
  if (running.request.last) return fail(thrown);
  // It may come from an earlier cell's timer. This cell runs on either way, so it must keep its deadline.
  running.uncaught ??= describe(thrown, running.request.max_chars);
}

writeDirectly(process.stdout);
writeDirectly(process.stderr);
process.on("uncaughtException", onUncaught);
process.on("beforeExit", () => running?.isEvaluated || fail("the script awaits a promise that nothing can settle"));
channel.on("close", () => process.exit(1));
createInterface({ input: channel }).on("line", (line) => void run(parse(line)));
