// Renders tool calls: one card per call, and one collapsed line for consecutive reads and searches.

import { createElement, createSpan } from "./common.js";
import { renderDiffStat, renderDiff } from "./diff.js";
import { buildFragment } from "./markdown.js";

export class CallCard {
  #heading;
  #input;
  #note = createSpan("muted note");
  #output = createElement("pre", { className: "output" });

  // `input` is the full command or arguments, provided only if `summary` is incomplete.
  constructor({ name, kind, summary, input }) {
    Object.assign(this, { name, kind, summary });
    this.#heading = createElement(
      "summary",
      {},
      createSpan("mark"),
      createSpan("name", name),
      createSpan("subject", summary),
      this.#note,
    );
    this.#input = createElement("pre", { className: "input" }, buildFragment(input));
    this.view = createElement("details", { className: "call running" }, this.#heading, this.#input, this.#output);
  }

  // Displays the tail of a running call's `output`, and a sub-agent's `progress`.
  showProgress(output, progress) {
    this.#note.textContent = progress;
    if (output === this.#output.textContent) return;
    if (!this.#output.textContent) this.view.open = true;
    this.#output.textContent = output;
    this.#output.scrollTop = this.#output.scrollHeight;
  }

  end({ status, content, diffs, changedFiles }) {
    this.view.className = status === "done" ? "call done" : "call failed";
    // Expand the user's own commands and answers by default.
    const isUserInput = this.kind === "user_command" || this.name === "ask";
    this.view.open = status !== "done" || diffs.length > 0 || isUserInput;
    this.#input.hidden = this.name === "ask";
    this.#output.textContent = content;
    this.#note.textContent = status === "refused" ? "refused" : "";
    if (changedFiles > 0) this.#note.textContent = `${changedFiles} ${changedFiles === 1 ? "file" : "files"} changed`;
    // Scroll to the end of the output, where a failed command usually prints its error.
    if (status === "failed") requestAnimationFrame(() => (this.#output.scrollTop = this.#output.scrollHeight));
    if (diffs.length > 0) {
      this.#heading.append(renderDiffStat(diffs));
      this.#input.replaceWith(...diffs.map(renderDiff));
    }
    if (status === "done" && (this.kind === "read" || this.kind === "search")) ReadOnlyCallGroup.add(this);
  }
}

// Consecutive successful reads and searches, collapsed into one line.
class ReadOnlyCallGroup {
  // Maps a transcript element to its group. The key is the group's only card, or the container of its cards.
  static #groups = new WeakMap();
  #cards = [];
  #name = createSpan("name");
  #subjects = createSpan("subject");
  #heading = createElement("summary", {}, createSpan("mark"), this.#name, this.#subjects);
  #container = createElement("details", { className: "call done read-only-group" }, this.#heading);

  static add(card) {
    const group = ReadOnlyCallGroup.#groups.get(card.view.previousElementSibling) ?? new ReadOnlyCallGroup();
    group.#cards.push(card);
    if (group.#cards.length === 1) ReadOnlyCallGroup.#groups.set(card.view, group);
    else group.#appendCard(card);
  }

  #appendCard(card) {
    if (!this.#container.isConnected) {
      card.view.before(this.#container);
      this.#container.append(this.#cards[0].view);
      ReadOnlyCallGroup.#groups.set(this.#container, this);
    }
    this.#container.append(card.view);
    const readCount = this.#cards.filter(({ kind }) => kind === "read").length;
    const searchCount = this.#cards.length - readCount;
    const counts = [
      readCount > 0 && `${readCount} ${readCount === 1 ? "read" : "reads"}`,
      searchCount > 0 && `${searchCount} ${searchCount === 1 ? "search" : "searches"}`,
    ];
    this.#name.textContent = counts.filter(Boolean).join(", ");
    const summaries = this.#cards.slice(0, 20).map(({ summary }) => summary);
    this.#subjects.textContent = summaries.filter(Boolean).join(", ");
  }
}
