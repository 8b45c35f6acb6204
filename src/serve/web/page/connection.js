// The WebSocket that delivers one session's updates. Browsers allow six concurrent HTTP requests per server, so six
// tabs with streaming requests would block Send, Allow and Stop. WebSockets do not count toward that limit.

import { UNREACHABLE_MESSAGE, buildSessionPath } from "./common.js";

const RECONNECT_DELAY_MS = 1500;

export class Connection {
  #socket = null;
  #reconnectTimer = null;
  #pendingChanges = [];
  #nextFlushTime = 0;

  // `onChanges` is called with each batch of updates, and `onDisconnect` with the reason for each disconnection.
  constructor(id, onChanges, onDisconnect) {
    Object.assign(this, { id, onChanges, onDisconnect });
  }

  // Opens the WebSocket. The server resends the full session state on each connection, so disconnecting loses no state.
  open() {
    if (this.#socket) return;
    clearTimeout(this.#reconnectTimer);
    const url = new URL(`${buildSessionPath(this.id)}/events`, location.href);
    url.protocol = url.protocol.replace("http", "ws");
    let reason = UNREACHABLE_MESSAGE;
    this.#socket = new WebSocket(url);
    this.#socket.onmessage = ({ data }) => {
      const changes = JSON.parse(data);
      if (changes[0]?.type === "unavailable") reason = changes[0].message;
      else this.#enqueueChanges(changes);
    };
    this.#socket.onclose = () => {
      this.#flushChanges();
      this.close();
      this.onDisconnect(reason);
      this.#reconnectTimer = setTimeout(() => this.open(), RECONNECT_DELAY_MS);
    };
  }

  close() {
    clearTimeout(this.#reconnectTimer);
    this.#pendingChanges = [];
    if (!this.#socket) return;
    Object.assign(this.#socket, { onmessage: null, onclose: null }).close();
    this.#socket = null;
  }

  // Queues `changes` for rendering. Layout time increases with transcript length, so rendering is throttled to 25% of
  // wall-clock time.
  #enqueueChanges(changes) {
    this.#pendingChanges.push(changes);
    if (this.#pendingChanges.length === 1)
      setTimeout(() => this.#flushChanges(), this.#nextFlushTime - performance.now());
  }

  #flushChanges() {
    const changes = this.#pendingChanges.splice(0).flat();
    if (changes.length === 0) return;
    const startTime = performance.now();
    this.onChanges(changes);
    this.#nextFlushTime = startTime + 4 * (performance.now() - startTime);
  }
}
