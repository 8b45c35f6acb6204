// The message input and its slash command menu.

import { getById, createElement, createSpan } from "./common.js";
import { Draft } from "./draft.js";

const textArea = getById("draft");
const menu = getById("commands");

export class Composer {
  // The available slash commands.
  commands = [];
  // The draft of the displayed session.
  draft = null;
  // Drafts by session ID. Entries are retained after a session switch, because a request may still be pending.
  #drafts = new Map();
  #selectedIndex = 0;

  // `onSend` is called with the draft to submit.
  constructor(onSend) {
    this.onSend = onSend;
    textArea.oninput = () => this.setText(textArea.value);
    textArea.onkeydown = (event) => this.#handleKeyDown(event);
    getById("composer").onsubmit = (event) => {
      event.preventDefault();
      this.send();
    };
    addEventListener("beforeunload", (event) => {
      if ([...this.#drafts.values()].some((draft) => draft.risksDataLoss)) event.preventDefault();
    });
    addEventListener("pagehide", () => {
      for (const draft of this.#drafts.values()) draft.saveOnClose();
    });
  }

  showSession(id) {
    const initialText = this.draft ? "" : textArea.value;
    if (!this.#drafts.has(id)) this.#drafts.set(id, new Draft(id, () => this.draft.id === id && this.#showText()));
    this.draft = this.#drafts.get(id);
    if (initialText) this.draft.setText(initialText);
    this.#showText();
  }

  setText(text) {
    if (!this.draft) return;
    this.draft.setText(text);
    this.#showText();
    this.#showMenu();
  }

  append(text) {
    this.setText(this.draft.text ? `${this.draft.text}\n${text}` : text);
  }

  send() {
    if (this.draft?.text.trim()) this.onSend(this.draft);
  }

  focus() {
    textArea.focus();
  }

  // Closes the command menu. Returns whether the menu was open.
  closeMenu() {
    const wasOpen = menu.hasChildNodes();
    menu.replaceChildren();
    return wasOpen;
  }

  #showText() {
    if (textArea.value !== this.draft.text) {
      textArea.value = this.draft.text;
      this.closeMenu();
    }
    textArea.style.height = "auto";
    textArea.style.height = `${textArea.scrollHeight}px`;
  }

  #showMenu() {
    this.closeMenu();
    const prefix = /^\/(\S*)$/.exec(textArea.value)?.[1].toLowerCase();
    if (prefix === undefined) return;
    const matches = this.commands.filter(({ name }) => name.toLowerCase().startsWith(prefix));
    const sortedMatches = matches.toSorted((a, b) => (b.name === prefix) - (a.name === prefix));
    menu.append(...sortedMatches.map((command) => this.#renderMenuItem(command)));
    this.#selectItem(0);
  }

  #renderMenuItem({ name, hint, about }) {
    const onclick = () => {
      this.setText(`/${name} `);
      this.focus();
    };
    const properties = { className: "row quiet", value: `/${name}`, tabIndex: -1, onclick };
    return createElement("button", properties, createSpan("name", `/${name} ${hint}`), createSpan("muted", about));
  }

  #selectItem(index) {
    const items = [...menu.children];
    this.#selectedIndex = (index + items.length) % items.length;
    for (const [itemIndex, item] of items.entries()) item.ariaCurrent = `${itemIndex === this.#selectedIndex}`;
    items[this.#selectedIndex]?.scrollIntoView({ block: "nearest" });
  }

  #handleKeyDown(event) {
    if (event.isComposing || event.shiftKey) return;
    const item = menu.children[this.#selectedIndex];
    // On-screen keyboards have no Shift+Enter, so Enter inserts a newline on touch devices.
    const isEnter = event.key === "Enter" && !matchMedia("(hover: none)").matches;
    if (item && event.key === "ArrowDown") this.#selectItem(this.#selectedIndex + 1);
    else if (item && event.key === "ArrowUp") this.#selectItem(this.#selectedIndex - 1);
    else if (item && (event.key === "Tab" || (isEnter && item.value !== textArea.value))) item.click();
    else if (isEnter) this.send();
    else return;
    event.preventDefault();
  }
}
