// Renders prompts: approval requests, questions from the model, and command pickers.

import { createElement, ignoreConcurrentCalls, createSpan } from "./common.js";
import { renderDiff } from "./diff.js";
import { buildFragment } from "./markdown.js";

// The delay in milliseconds before a new prompt accepts input, so that a click intended for earlier content cannot
// submit an answer.
const INPUT_DELAY_MS = 400;
const MAX_UNFILTERED_ROWS = 8;

function renderButton({ id, label, role }, submitAnswer) {
  const className = { main: "primary", dismiss: "quiet dismiss" }[role] ?? "";
  return createElement("button", { className, type: "button", onclick: () => submitAnswer(id) }, label);
}

function renderRows(choices, submitAnswer) {
  const renderRow = ({ id, label, about, role }) => {
    const properties = { className: "row quiet", ariaCurrent: `${role === "main"}`, onclick: () => submitAnswer(id) };
    return createElement("button", properties, createSpan("name", label), createSpan("muted", about));
  };
  const rows = createElement("div", { className: "rows" }, ...choices.map(renderRow));
  if (choices.length <= MAX_UNFILTERED_ROWS) return rows;
  const filter = createElement("input", { type: "search", placeholder: "Filter", ariaLabel: "Filter the list" });
  filter.oninput = () => {
    for (const row of rows.children) row.hidden = !row.textContent.toLowerCase().includes(filter.value.toLowerCase());
  };
  return createElement("div", {}, createElement("div", { className: "choices" }, filter), rows);
}

function renderTextForm({ id, label, about }, kind, submitAnswer) {
  const isApproval = kind === "approval";
  const ariaLabel = isApproval ? "Reason" : "Your answer";
  const input = createElement("input", { placeholder: about, ariaLabel, required: !isApproval });
  const submit = createElement("button", { className: isApproval ? "refuses" : "" }, label);
  const onsubmit = (event) => {
    event.preventDefault();
    submitAnswer(id, input.value);
  };
  return createElement("form", { className: "choices", onsubmit }, input, submit);
}

const filterByRole = (choices, ...roles) => choices.filter(({ role }) => roles.includes(role));

// Renders the allow and reject buttons in the first row, so that the persistent choices cannot move either button
// outside the viewport.
function renderApprovalChoices(choices, submitAnswer) {
  const renderButtons = (role) => filterByRole(choices, role).map((choice) => renderButton(choice, submitAnswer));
  const form = renderTextForm(filterByRole(choices, "with_text")[0], "approval", submitAnswer);
  form.prepend(...renderButtons("main"));
  return [form, createElement("div", { className: "lasting" }, ...renderButtons("plain"))];
}

function renderListChoices(choices, kind, submitAnswer) {
  const listChoices = filterByRole(choices, "main", "plain");
  const forms = filterByRole(choices, "with_text").map((choice) => renderTextForm(choice, kind, submitAnswer));
  return [listChoices.length > 0 && renderRows(listChoices, submitAnswer), ...forms];
}

// Renders a prompt. `onAnswer` takes the id of a choice and the content of its text field.
export function renderQuestion({ kind, title, reason, subject, diffs, choices }, onAnswer) {
  const submitAnswer = ignoreConcurrentCalls(onAnswer);
  const dismissButtons = filterByRole(choices, "dismiss").map((choice) => renderButton(choice, submitAnswer));
  const view = createElement(
    "section",
    { className: `question ${kind}`, ariaLabel: "Question", inert: true },
    createElement("div", { className: "heading" }, createElement("h2", {}, title), ...dismissButtons),
    reason && createElement("p", {}, reason),
    subject.length > 0 && createElement("pre", {}, buildFragment(subject)),
    createElement("div", {}, ...diffs.map(renderDiff)),
    ...(kind === "approval"
      ? renderApprovalChoices(choices, submitAnswer)
      : renderListChoices(choices, kind, submitAnswer)),
  );
  setTimeout(() => (view.inert = false), INPUT_DELAY_MS);
  return view;
}
