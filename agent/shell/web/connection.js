// One page's hold on one terminal, over as many sockets as the network makes necessary.
//
// Both directions are counted in bytes. After a drop each side goes on from where the other stopped, so no key is lost
// or sent twice. Output is acknowledged once it is drawn, which keeps the server from running ahead of the screen.

const HISTORY_BYTES = 1 << 20;
/** What the agent holds for a program that is not reading. */
const MAX_UNSENT_BYTES = 4 << 20;
/** Browsers slow a hidden page down. Past this much undrawn output it skips, and draws the history when it is shown. */
const MAX_UNDRAWN_BYTES = 1 << 20;
const PING_EVERY_MS = 3000;
/** A socket is given up after this many pings' time with no sign of life. Opening one may have to wake the sandbox. */
const SILENT_PINGS = { live: 4, opening: 20 };
const RETRY_MS = { first: 250, most: 5000 };

/**
 * @typedef {object} Listener
 * @property {(id: string) => void} onNamed
 * @property {() => void} onLive
 * @property {() => void} onDropped
 * @property {(frame: Frame) => void} onEnded The server has said `exit`, `relay_replaced` or `error`.
 */

/**
 * @typedef {object} Frame
 * @property {string} type
 * @property {string} data
 * @property {string} session_id
 * @property {number} exit_code
 * @property {number} offset
 * @property {number} typed
 * @property {boolean} restores
 * @property {boolean} running
 */

/**
 * The address of a path in the sandbox, with the page's own credential.
 * @param {string} path
 */
export function address(path) {
  const url = new URL(path, location.href);
  for (const [name, value] of new URLSearchParams(location.search)) {
    if (name === "ticket" || name === "api_key") url.searchParams.set(name, value);
  }
  return url;
}

export class Connection {
  /** Whether a program runs in the terminal. */
  isRunning = false;
  /** While history is drawn, xterm.js answers questions that were asked long ago. */
  isReplaying = false;

  #screen;
  #listener;
  #client = crypto.getRandomValues(new Uint32Array(3)).join("-");
  /** @type {WebSocket | undefined} */
  #socket;
  #isLive = false;
  /** @type {number | undefined} Where the output that has arrived ends. */
  #offset;
  #undrawn = 0;
  #hasSkipped = false;
  /** Input that the server has not confirmed. */
  #unconfirmed = new Uint8Array();
  #confirmed = 0;
  #silentPings = 0;
  #buffered = 0;
  #retryDelay = RETRY_MS.first;
  #retryTimer = 0;
  #pingTimer = setInterval(() => this.#ping(), PING_EVERY_MS);

  /**
   * @param {import("./vendor/xterm.mjs").Terminal} screen
   * @param {string | null} id Null makes a new terminal.
   * @param {Listener} listener
   */
  constructor(screen, id, listener) {
    this.id = id;
    this.#screen = screen;
    this.#listener = listener;
    this.#open();
  }

  /**
   * @param {Uint8Array<ArrayBuffer>} bytes
   * @returns {boolean} False if it is too much, and so none of it was taken.
   */
  type(bytes) {
    const before = this.#unconfirmed;
    if (before.length + bytes.length > MAX_UNSENT_BYTES) return false;
    this.#unconfirmed = new Uint8Array(before.length + bytes.length);
    this.#unconfirmed.set(before);
    this.#unconfirmed.set(bytes, before.length);
    if (this.#isLive) this.#socket?.send(bytes);
    return true;
  }

  get hasUnconfirmedInput() {
    return this.#unconfirmed.length > 0;
  }

  /** Draws the history, if output was skipped while the page was hidden. */
  catchUp() {
    if (!this.#hasSkipped || !this.#isLive) return;
    this.#hangUp();
    this.#open();
  }

  sendSize() {
    this.#sendJson({ type: "resize", cols: this.#screen.cols, rows: this.#screen.rows });
  }

  close() {
    clearInterval(this.#pingTimer);
    this.#hangUp();
    this.isRunning = false;
  }

  #hangUp() {
    clearTimeout(this.#retryTimer);
    if (this.#socket) this.#socket.onmessage = this.#socket.onclose = null;
    this.#socket?.close();
    this.#socket = undefined;
    this.#isLive = false;
  }

  #open() {
    const url = address("v1/shell/ws");
    url.protocol = url.protocol.replace("http", "ws");
    // An offset that the server does not have gets the history.
    const offset = this.#hasSkipped ? Number.MAX_SAFE_INTEGER : this.#offset;
    const wanted = { session_id: this.id, client: this.#client, offset, replay_bytes: HISTORY_BYTES };
    for (const [name, value] of Object.entries({ protocol: "binary", durable: true, restore: true, ...wanted })) {
      if (value !== null && value !== undefined) url.searchParams.set(name, String(value));
    }
    this.#silentPings = 0;
    this.#socket = new WebSocket(url);
    this.#socket.binaryType = "arraybuffer";
    this.#socket.onclose = () => this.#drop();
    /** @type {Frame} */
    let ready;
    this.#socket.onmessage = ({ data }) => {
      this.#silentPings = 0;
      if (typeof data !== "string") return this.#draw(new Uint8Array(data));
      const frame = JSON.parse(data);
      if (frame.type === "ready") ready = frame;
      this.#obey(frame, ready);
    };
  }

  #drop() {
    this.#hangUp();
    this.#retryTimer = setTimeout(() => this.#open(), this.#retryDelay);
    this.#retryDelay = Math.min(this.#retryDelay * 2, RETRY_MS.most);
    this.#listener.onDropped();
  }

  #ping() {
    if (!this.#socket) return;
    // A long paste is still going out.
    if (this.#socket.bufferedAmount < this.#buffered) this.#silentPings = 0;
    this.#buffered = this.#socket.bufferedAmount;
    if (++this.#silentPings > SILENT_PINGS[this.#isLive ? "live" : "opening"]) this.#drop();
    else this.#sendJson({ type: "ping" });
  }

  /**
   * @param {Frame} frame
   * @param {Frame} ready The first frame of this socket.
   */
  #obey(frame, ready) {
    switch (frame.type) {
      case "ready":
        this.id = frame.session_id;
        this.#listener.onNamed(this.id);
        if (!frame.restores) this.#goLive(ready);
        break;
      case "restore_output":
        this.isReplaying = true;
        // As a sequence, the reset comes after any output that still waits to be drawn.
        this.#screen.write(`\x18\x1bc${frame.data}`, () => (this.isReplaying = false));
        break;
      case "terminal_restored":
        this.#goLive(ready);
        break;
      case "state":
        this.isRunning = frame.running;
        break;
      case "pong":
        this.#confirm(frame.typed);
        break;
      case "exit":
      case "relay_replaced":
      case "error":
        if (frame.type === "exit" && this.#hasSkipped) return this.catchUp();
        this.close();
        this.#listener.onEnded(frame);
    }
  }

  /** @param {Frame} ready */
  #goLive({ offset, typed }) {
    this.#offset = offset;
    this.#hasSkipped = false;
    this.#isLive = true;
    this.#retryDelay = RETRY_MS.first;
    this.sendSize();
    this.#confirm(typed);
    if (this.#unconfirmed.length > 0) this.#socket?.send(this.#unconfirmed);
    this.#listener.onLive();
  }

  /** @param {number} typed */
  #confirm(typed) {
    this.#unconfirmed = this.#unconfirmed.slice(typed - this.#confirmed);
    this.#confirmed = typed;
  }

  /** @param {Uint8Array} output */
  #draw(output) {
    const offset = (this.#offset = (this.#offset ?? 0) + output.length);
    const acknowledge = () => this.#sendJson({ type: "ack", offset });
    // A program must not wait for a screen that nobody sees.
    if (document.hidden) acknowledge();
    this.#hasSkipped ||= document.hidden && this.#undrawn > MAX_UNDRAWN_BYTES;
    if (this.#hasSkipped) return;
    this.#undrawn += output.length;
    this.#screen.write(output, () => {
      this.#undrawn -= output.length;
      acknowledge();
    });
  }

  /** @param {object} frame */
  #sendJson(frame) {
    if (this.#isLive) this.#socket?.send(JSON.stringify(frame));
  }
}
