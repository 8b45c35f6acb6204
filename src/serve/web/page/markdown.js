// Builds DOM elements from the server's construction steps for Markdown and highlighted code. The page does not parse
// markup.

import { createElement } from "./common.js";

const ALLOWED_TAGS = new Set(
  "p h2 h3 h4 blockquote pre ol ul li table tr th td em strong del code a span br hr".split(" "),
);
const COPY_FEEDBACK_MS = 1500;

// Creates a button that copies `readText()` to the clipboard and displays the result.
export function createCopyButton(readText) {
  const button = createElement("button", { className: "copy quiet", type: "button" }, "Copy");
  button.onclick = async () => {
    try {
      await navigator.clipboard.writeText(readText());
      button.textContent = "Copied";
    } catch {
      button.textContent = "Not copied";
    }
    setTimeout(() => (button.textContent = "Copy"), COPY_FEEDBACK_MS);
  };
  return button;
}

// Creates the element for an open-element step, appends it to `parent` and returns the element.
function appendElement(parent, { tag, href, class: className, token, start }) {
  const node = createElement(ALLOWED_TAGS.has(tag) ? tag : "span");
  if (href) Object.assign(node, { href, title: href, target: "_blank", rel: "noreferrer" });
  if (className) node.className = className;
  if (token) node.dataset.token = token;
  if (start !== undefined) node.start = start;
  if (tag === "pre") {
    const copyButton = createCopyButton(() => node.textContent.replace(/\n$/, ""));
    parent.append(createElement("div", { className: "fence" }, copyButton, node));
  } else if (tag === "table") {
    parent.append(createElement("div", { className: "wide", tabIndex: 0 }, node));
  } else {
    parent.append(node);
  }
  return node;
}

// Builds a document fragment from `steps`: a string is a text node, an object opens an element, and null closes the
// current element.
export function buildFragment(steps) {
  const openElements = [document.createDocumentFragment()];
  for (const step of steps) {
    if (typeof step === "string") openElements.at(-1).append(step);
    else if (step === null) openElements.pop();
    else openElements.push(appendElement(openElements.at(-1), step));
  }
  return openElements[0];
}

// A streaming reply: its finished blocks, and a last block that each update replaces.
export class Reply {
  view = createElement("div", { className: "reply" });
  #tail = [];

  update({ finished, tail, more, whole }) {
    if (whole) {
      this.view.replaceChildren(buildFragment(whole));
    } else if (more) {
      let lastElement = this.#tail.at(-1) ?? this.view;
      while (lastElement.lastChild?.matches?.("li, p, ul, ol, pre, table, tr, td, div"))
        lastElement = lastElement.lastChild;
      lastElement.append(more);
    } else {
      for (const node of this.#tail) node.remove();
      const nodes = buildFragment(tail);
      this.#tail = [...nodes.childNodes];
      this.view.append(buildFragment(finished), nodes);
    }
  }
}
