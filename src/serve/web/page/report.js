// Renders the output of a slash command.

import { createElement, renderInlineCode } from "./common.js";
import { renderDiffCard } from "./diff.js";

function renderRows(rows) {
  const renderRow = ({ label, text }) =>
    createElement("tr", {}, createElement("td", {}, label), createElement("td", {}, text));
  return createElement("div", { className: "wide" }, createElement("table", {}, ...rows.map(renderRow)));
}

const BLOCK_RENDERERS = {
  text: (content) => [createElement("p", {}, ...renderInlineCode(content))],
  note: (content) => [createElement("p", { className: "muted" }, ...renderInlineCode(content))],
  heading: (content) => [createElement("h3", {}, content)],
  verbatim: (content) => [createElement("pre", {}, content)],
  rows: (rows) => [renderRows(rows)],
  diffs: (diffs) => diffs.map(renderDiffCard),
};

export function renderReport(blocks) {
  return createElement(
    "div",
    { className: "report" },
    ...blocks.flatMap(({ type, content }) => BLOCK_RENDERERS[type](content)),
  );
}
