// Commands, answers and events on a WebSocket, in the shape of the DevTools protocol.

/** @typedef {(method: string, params: any, session?: string) => void} Listener */

/**
 * The address of a path beside this page, with the page's ticket. It is relative, so that it keeps any prefix.
 * @param {string} path
 */
export function addressOf(path) {
  return new URL(path + location.search, location.href);
}

export class Connection {
  #socket;
  #lastId = 0;
  /** @type {Map<number, {resolve: (result: any) => void, reject: (error: Error) => void}>} */
  #waiting = new Map();

  /**
   * @param {string} path
   * @param {{onEvent: Listener, onClose: () => void}} handlers
   */
  constructor(path, { onEvent, onClose }) {
    this.#socket = new WebSocket(addressOf(path).href.replace(/^http/, "ws"));
    /** @type {Promise<unknown>} */
    this.opened = new Promise((resolve) => (this.#socket.onopen = resolve));
    this.#socket.onclose = onClose;
    this.#socket.onmessage = ({ data }) => {
      const { id, method, params, sessionId, result, error } = JSON.parse(data);
      if (id === undefined) return onEvent(method, params, sessionId);
      const caller = this.#waiting.get(id);
      this.#waiting.delete(id);
      if (error) caller?.reject(new Error(error.message));
      else caller?.resolve(result);
    };
  }

  /**
   * @param {string} method
   * @param {object} [params]
   * @param {string} [sessionId]
   * @returns {Promise<any>}
   */
  call(method, params, sessionId) {
    return new Promise((resolve, reject) => {
      if (this.#socket.readyState !== WebSocket.OPEN) throw new Error("Not connected to the browser.");
      const id = (this.#lastId += 1);
      this.#socket.send(JSON.stringify({ id, method, params, sessionId }));
      this.#waiting.set(id, { resolve, reject });
    });
  }

  /** Fails the commands that wait for an answer. `onClose` is not called. */
  close() {
    this.#socket.onclose = this.#socket.onmessage = null;
    this.#socket.close();
    for (const { reject } of this.#waiting.values()) reject(new Error("The connection to the browser was lost."));
    this.#waiting.clear();
  }
}
