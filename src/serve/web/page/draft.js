// The unsent text of one session. The server stores the draft, because the next `hame web` process may use another port
// and thus another localStorage origin. localStorage holds only text that the server has not acknowledged.

import { fetchJson, buildSessionPath } from "./common.js";

const SAVE_INTERVAL_MS = 300;
// Browsers reject a keepalive request with a body over 64 KiB.
const MAX_KEEPALIVE_BYTES = 60_000;
const TAB_ID = crypto.randomUUID();

const joinLines = (texts) => texts.filter(Boolean).join("\n");

// Performs a three-way merge of `remote` and `local` against `base`, retaining the additions of both.
function mergeText(base, remote, local) {
  if (local === base) return remote;
  if (remote === base || local.includes(remote)) return local;
  if (local && remote.includes(local)) return remote;
  if (base && remote.includes(base)) return remote.replace(base, () => local);
  return joinLines([remote, local]);
}

export class Draft {
  text = "";
  // Whether the session is stored, which happens with its first message. A reload or restart changes the ID of an
  // unstored session.
  isStored = true;
  // The last text that the server acknowledged.
  #savedText = "";
  // Messages whose send request is pending.
  #inFlightMessages = [];
  // `#mergedNumbers` holds the numbers of the returned messages merged into `text`; `#unreportedNumbers` holds the
  // subset not yet reported to the server.
  #mergedNumbers = new Set();
  #unreportedNumbers = [];
  #isSaveScheduled = false;
  #hasFailed = false;
  #nextSaveTime = 0;
  #requestQueue = Promise.resolve();

  // `onChange` is called when `text` changes programmatically, not through keyboard input.
  constructor(id, onChange) {
    Object.assign(this, { id, onChange });
  }

  get #pendingText() {
    return joinLines([...this.#inFlightMessages, this.text]);
  }

  get #isUnsaved() {
    return this.#pendingText !== this.#savedText || this.#unreportedNumbers.length > 0;
  }

  get #storageKey() {
    return `draft ${this.isStored ? this.id : "new"}`;
  }

  setText(text) {
    this.text = text;
    this.scheduleSave();
  }

  #replaceText(text) {
    this.setText(text);
    this.onChange();
  }

  // Merges the server's draft, which is received on connection and after each draft change.
  mergeServerDraft({ text, tab }) {
    if (tab === TAB_ID) return;
    const base = this.#savedText;
    this.#savedText = text;
    this.#replaceText(mergeText(base, text, this.text));
  }

  // Merges text that a closed tab saved only to localStorage.
  restoreFromLocalStorage() {
    try {
      const backup = JSON.parse(localStorage.getItem(this.#storageKey));
      localStorage.removeItem(this.#storageKey);
      if (backup) this.#replaceText(mergeText(backup.base, this.text, backup.text));
    } catch {
      // localStorage is disabled.
    }
    this.scheduleSave();
  }

  // Prepends the `returned` messages to the draft. These messages were dequeued without being sent, or failed before
  // being stored.
  mergeReturnedMessages(returned) {
    const newMessages = returned.filter(({ number }) => !this.#mergedNumbers.has(number));
    if (newMessages.length === 0) return;
    for (const { number } of newMessages) {
      this.#mergedNumbers.add(number);
      this.#unreportedNumbers.push(number);
    }
    this.#replaceText(joinLines([...newMessages.map(({ text }) => text), this.text]));
  }

  // Sends the draft as a message. On failure, restores the text and rethrows the error.
  send() {
    const text = this.text;
    this.#inFlightMessages.push(text);
    this.#replaceText("");
    return this.#enqueueRequest(async () => {
      try {
        return await fetchJson(buildSessionPath(this.id), { action: "send", text });
      } catch (error) {
        this.#replaceText(joinLines([text, this.text]));
        throw error;
      } finally {
        this.#inFlightMessages.shift();
        this.scheduleSave();
      }
    });
  }

  // Serializes requests, since a save that completed out of order would restore stale text.
  #enqueueRequest(operation) {
    const result = this.#requestQueue.then(operation);
    this.#requestQueue = result.catch(() => {});
    return result;
  }

  scheduleSave() {
    if (this.#isSaveScheduled || !this.#isUnsaved) return;
    this.#isSaveScheduled = true;
    setTimeout(() => this.#enqueueRequest(() => this.#save()), this.#nextSaveTime - performance.now());
  }

  get #saveAction() {
    return { action: "draft", text: this.#pendingText, tab: TAB_ID, taken: [...this.#unreportedNumbers] };
  }

  async #save() {
    this.#isSaveScheduled = false;
    if (!this.#isUnsaved) return;
    this.#nextSaveTime = performance.now() + SAVE_INTERVAL_MS;
    const action = this.#saveAction;
    try {
      await fetchJson(buildSessionPath(this.id), action);
      this.#savedText = action.text;
      this.#unreportedNumbers.splice(0, action.taken.length);
      this.#hasFailed = false;
      this.scheduleSave();
    } catch {
      // The save request is retried on the next edit and on reconnection.
      this.#hasFailed = true;
    }
  }

  // Whether closing the tab now might lose text.
  get risksDataLoss() {
    if (!this.#isUnsaved || !this.#pendingText) return false;
    return this.#hasFailed || new Blob([JSON.stringify(this.#saveAction)]).size > MAX_KEEPALIVE_BYTES;
  }

  saveOnClose() {
    if (!this.#isUnsaved) return;
    fetchJson(buildSessionPath(this.id), this.#saveAction, { keepalive: true }).catch(() => {});
    try {
      localStorage.setItem(this.#storageKey, JSON.stringify({ base: this.#savedText, text: this.#pendingText }));
    } catch {
      // localStorage is full or disabled.
    }
  }
}
