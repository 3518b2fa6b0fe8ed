// Stops a cell at its deadline or on request, and keeps the session's variables. The agent sends SIGINT, and replaces
// the process unless it hears that the cell has stopped, so this file reports only what it can vouch for.
// @ts-check
"use strict";

const fs = require("node:fs");
const process = require("node:process");
const timers = require("node:timers");
const timerPromises = require("node:timers/promises");
const { syncBuiltinESMExports } = require("node:module");
const { performance } = require("node:perf_hooks");
const { Session } = require("node:inspector");
const { promisify } = require("node:util");
const { Worker, isMainThread, parentPort, workerData } = require("node:worker_threads");

/** How long the main thread has to answer SIGINT before it is taken to be stuck in a loop. */
const PATIENCE_MS = 200;
/** How long an interrupted cell's child processes and handlers have to wind down. */
const SETTLE_MS = 100;
const SETTLE_ROUNDS = 10;

/** @typedef {{ cell: number, timeoutMs: number, earlier: number }} Watch */
/** @typedef {{ passed: boolean, cancel(): void }} Deadline */

/**
 * Holds the number of the cell that is running and not yet interrupted, or 0.
 * @type {Int32Array<SharedArrayBuffer>}
 */
const runningCell = isMainThread ? new Int32Array(new SharedArrayBuffer(4)) : workerData;
const { setTimeout, clearTimeout, clearImmediate } = timers;
/** @type {Set<any>} */
let cellTimers = new Set();
let cellAbort = new AbortController();
let cells = 0;
let earlierInterrupts = 0;
/** @type {Worker | undefined} */
let watchdog;
let interrupt = () => {};

/**
 * How many interrupts the agent has sent. It adds a byte to this file for each, since a signal reaches only the main
 * thread, and may reach it only once the next cell has begun.
 */
function interrupts() {
  return fs.statSync(`${__dirname}/interrupts`, { throwIfNoEntry: false })?.size;
}

/** Runs on a thread of its own, since only another thread can break into a loop that never yields. */
function watch() {
  const inspector = new Session();
  inspector.connectToMainThread();
  parentPort?.on("message", async (/** @type {Watch} */ { cell, timeoutMs, earlier }) => {
    const isRunningAfter = (/** @type {number} */ ms) => Atomics.wait(runningCell, 0, cell, ms) === "timed-out";
    const deadline = performance.now() + timeoutMs;
    do {
      if (!isRunningAfter(Math.min(PATIENCE_MS, deadline - performance.now()))) return;
    } while (performance.now() < deadline && (interrupts() ?? 0) <= earlier);
    while (isRunningAfter(PATIENCE_MS)) {
      await new Promise((resolve) => inspector.post("Runtime.terminateExecution", resolve));
      parentPort?.postMessage(cell);
    }
  });
}

/** Remembers the timers that a cell sets, which are the usual way for it to go on after an `await`. */
function trackTimers() {
  let sweepAt = 1024;
  for (const name of /** @type {const} */ (["setTimeout", "setInterval", "setImmediate"])) {
    /** @type {any} */
    const original = timers[name];
    const tracked = (/** @type {unknown[]} */ ...args) => {
      const timer = original(...args);
      if (Atomics.load(runningCell, 0) !== 0 && cellTimers.add(timer).size > sweepAt) {
        cellTimers = new Set([...cellTimers].filter((earlier) => !earlier._destroyed));
        sweepAt = 1024 + 2 * cellTimers.size;
      }
      return timer;
    };
    const custom = Object.getOwnPropertyDescriptor(original, promisify.custom);
    if (custom) Object.defineProperty(tracked, promisify.custom, custom);
    Object.assign(globalThis, { [name]: tracked });
    Object.assign(timers, { [name]: tracked });
  }
  const sleep = timerPromises.setTimeout;
  timerPromises.setTimeout = (delay, value, options) =>
    sleep(delay, value, { signal: AbortSignal.any([cellAbort.signal]), ...options });
  syncBuiltinESMExports();
}

/** @param {number} cell */
function setRunning(cell) {
  Atomics.store(runningCell, 0, cell);
  Atomics.notify(runningCell, 0);
}

/**
 * Whether nothing that could resume the cell has appeared since `before`.
 * @param {string[]} before
 */
function isQuiet(before) {
  const left = [...before];
  return process.getActiveResourcesInfo().every((kind) => left.includes(kind) && left.splice(left.indexOf(kind), 1));
}

/**
 * @param {number} timeoutMs
 * @param {number} earlier How many interrupts were meant for earlier cells.
 * @param {() => void} onStopped
 * @returns {Deadline}
 */
function start(timeoutMs, earlier, onStopped) {
  earlierInterrupts = earlier;
  if (!watchdog) {
    trackTimers();
    process.on("SIGINT", () => (interrupts() ?? Infinity) > earlierInterrupts && interrupt());
    watchdog = new Worker(__filename, { workerData: runningCell });
    watchdog.on("message", (cell) => cell === cells && interrupt());
  }
  const before = process.getActiveResourcesInfo();
  const cancel = () => {
    setRunning(0);
    cellTimers.clear();
    interrupt = () => {};
  };
  const deadline = { passed: false, cancel };
  /** @param {number} roundsLeft */
  const settle = (roundsLeft) => {
    const check = () => (isQuiet(before) ? onStopped() : roundsLeft > 0 && settle(roundsLeft - 1));
    setTimeout(check, SETTLE_MS).unref();
  };
  interrupt = () => {
    deadline.passed = true;
    for (const timer of cellTimers) ("refresh" in timer ? clearTimeout : clearImmediate)(timer);
    cancel();
    cellAbort.abort();
    settle(SETTLE_ROUNDS);
  };
  cellAbort = new AbortController();
  setRunning(++cells);
  watchdog.postMessage({ cell: cells, timeoutMs, earlier });
  return deadline;
}

if (isMainThread) module.exports = { start };
else watch();
