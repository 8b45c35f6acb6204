// Renders the entries of a session's transcript in order of arrival.

import { CallCard } from "./call.js";
import { createElement, renderInlineCode } from "./common.js";
import { Reply } from "./markdown.js";
import { renderReport } from "./report.js";

export class Transcript {
  // The cards of the running calls, by call id.
  #calls = new Map();
  // The DOM nodes streamed by the current model request. A retry removes these nodes.
  #attemptNodes = [];
  // The reply or reasoning that is still streaming.
  #reply = null;
  #reasoning = null;

  constructor(view) {
    this.view = view;
  }

  reset() {
    this.view.replaceChildren();
    this.#calls.clear();
    this.#endAttempt();
  }

  add(entry) {
    switch (entry.type) {
      case "text":
        return this.#addText(entry);
      case "thinking":
        return this.#addThinking(entry.content);
      case "user":
        this.view.append(createElement("div", { className: "user" }, entry.content));
        break;
      case "tool_start":
        this.#calls.set(entry.id, new CallCard(entry));
        this.view.append(this.#calls.get(entry.id).view);
        break;
      case "tool_end":
        this.#calls.get(entry.id)?.end(entry);
        this.#calls.delete(entry.id);
        break;
      case "report":
        this.view.append(renderReport(entry.blocks));
        break;
      case "notice":
        if (entry.voidsReply) for (const view of this.#attemptNodes) view.remove();
        this.view.append(createElement("p", { className: "notice" }, ...renderInlineCode(entry.message)));
        break;
      case "error": {
        const className = entry.kind === "interrupted" ? "notice" : "error";
        this.view.append(createElement("p", { className }, ...renderInlineCode(entry.message)));
        break;
      }
    }
    this.#endAttempt();
  }

  showRunningCalls({ outputs, progress }) {
    for (const [id, card] of this.#calls) card.showProgress(outputs[id] ?? "", progress[id] ?? "");
  }

  #endAttempt() {
    this.#attemptNodes = [];
    this.#reply = null;
    this.#reasoning = null;
  }

  #addThinking(content) {
    if (!this.#reasoning) {
      this.#reply = null;
      this.#reasoning = createElement("div");
      const view = createElement(
        "details",
        { className: "thinking" },
        createElement("summary", {}, "Thinking"),
        this.#reasoning,
      );
      this.#attemptNodes.push(this.view.appendChild(view));
    }
    this.#reasoning.append(content);
  }

  #addText(change) {
    if (!this.#reply) {
      this.#reasoning = null;
      this.#reply = new Reply();
      this.#attemptNodes.push(this.view.appendChild(this.#reply.view));
    }
    this.#reply.update(change);
    if (change.whole) this.#reply = null;
  }
}
