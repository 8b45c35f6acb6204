// Renders file diffs for edit cards, approval prompts and /diff.

import { createElement, createSpan } from "./common.js";
import { buildFragment } from "./markdown.js";

const LINES_PER_PAGE = 400;

// Renders one diff line. A null `line` separates two hunks.
function renderLine(line) {
  if (!line) return createElement("div", { className: "line gap" }, createSpan("number", "⋯"));
  const { number, sign, code } = line;
  const className = `line ${{ "+": "added", "-": "removed" }[sign] ?? ""}`;
  return createElement(
    "div",
    { className },
    createSpan("number", `${number}`),
    createSpan("sign", sign),
    createSpan("code", buildFragment(code)),
  );
}

export function renderDiff({ path, lines }) {
  const moreButton = createElement("button", { className: "quiet more", onclick: showNextPage });
  const view = createElement(
    "div",
    { className: "diff" },
    createElement("div", { className: "path" }, path),
    moreButton,
  );
  let visibleCount = 0;
  function showNextPage() {
    moreButton.before(...lines.slice(visibleCount, visibleCount + LINES_PER_PAGE).map(renderLine));
    visibleCount += LINES_PER_PAGE;
    moreButton.textContent = `Show more (${lines.length - visibleCount} lines left)`;
    if (visibleCount >= lines.length) moreButton.remove();
  }
  showNextPage();
  return view;
}

export function renderDiffStat(diffs) {
  const sumField = (key) => diffs.reduce((sum, diff) => sum + diff[key], 0);
  const counts = [createSpan("added", `+${sumField("added")}`), createSpan("removed", `−${sumField("removed")}`)];
  return createElement("span", { className: "counts" }, ...counts);
}

// Renders one file's diff as an expanded card.
export function renderDiffCard(diff) {
  const heading = createElement("summary", {}, createSpan("subject file", diff.path), renderDiffStat([diff]));
  return createElement("details", { className: "call", open: true }, heading, renderDiff(diff));
}
