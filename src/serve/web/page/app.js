// The application shell: session selection, session state and controls.

import {
  runWithErrorReporting,
  getById,
  createElement,
  ignoreConcurrentCalls,
  fetchJson,
  buildSessionPath,
  formatCompactNumber,
  showError,
  createSpan,
  renderInlineCode,
} from "./common.js";
import { Composer } from "./composer.js";
import { Connection } from "./connection.js";
import { openModelPicker, openEndpointsDialog } from "./pickers.js";
import { renderQuestion } from "./question.js";
import { renderReport } from "./report.js";
import { Sidebar } from "./sidebar.js";
import { Transcript } from "./transcript.js";

const LIST_REFRESH_MS = 5000;
// The maximum scroll distance from the end of the transcript, in pixels, at which auto-scroll is active.
const AUTO_SCROLL_THRESHOLD_PX = 80;
const LEVEL_LABELS = { safe: "Read only", default: "Ask first", edits: "Allow edits", auto: "Auto", yolo: "Yolo" };
// The placeholder session state while there is no connection.
const DISCONNECTED_STATE = { activity: "unknown", question: null, queue: [], returned: [], outputs: {}, progress: {} };

const scroller = getById("scroller");
const transcript = new Transcript(getById("transcript"));
const sidebar = new Sidebar();
const composer = new Composer(sendDraft);

let connection = null;
let state = DISCONNECTED_STATE;
let latestQuestion = null;

const isBusy = () => state.activity === "working" || state.activity === "waiting";
const postAction = (action) => fetchJson(buildSessionPath(connection.id), action);
const runAction = (action) => runWithErrorReporting(() => postAction(action));

// Transcript scrolling

const getDistanceToEnd = () => scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight;

function scrollToEnd() {
  scroller.scrollTop = scroller.scrollHeight;
}

// Scrolls to the question element, keeping its top edge visible if the element is taller than the viewport.
function scrollToQuestion() {
  scrollToEnd();
  const topOffset = getById("question").getBoundingClientRect().top - scroller.getBoundingClientRect().top - 10;
  if (topOffset < 0) scroller.scrollTop += topOffset;
}

// Keep the last lines visible when the draft, the queue or an on-screen keyboard shrinks the scroller.
let scrollerHeight = scroller.clientHeight;
new ResizeObserver(() => {
  const heightLoss = scrollerHeight - scroller.clientHeight;
  scrollerHeight = scroller.clientHeight;
  if (heightLoss <= 0 || getDistanceToEnd() >= heightLoss + AUTO_SCROLL_THRESHOLD_PX) return;
  if (state.question && !document.activeElement.matches("#question input")) scrollToQuestion();
  else scrollToEnd();
}).observe(scroller);

// Session state

function renderSessionHeading() {
  // The first message sets the title, which appears in the session list before the turn ends.
  const title = state.title || sidebar.list.sessions.find(({ id }) => id === connection?.id)?.title || "New session";
  getById("title").textContent = title;
  document.title = `${state.activity === "waiting" ? "● " : ""}${title} · hame`;
  const hasPlayed = sidebar.list.demo && state.stored && state.status.provider === "scripted";
  const placeholder = hasPlayed ? "Start a new session to play the demo again" : "Message";
  getById("draft").placeholder = isBusy() ? "Queue a message" : placeholder;
}

function showQuestion(number) {
  // Move the unsubmitted answer text of a closed question, such as after Stop, into the draft.
  const answerText = getById("question").querySelector("form input")?.value;
  if (answerText) composer.append(answerText);
  getById("question").replaceChildren();
  if (!number) return;
  const submitAnswer = async (choice, text) => {
    const input = getById("question").querySelector("form input");
    if (text) input.value = "";
    const succeeded = await runAction({ action: "answer", number, choice, text });
    if (succeeded || !text) return;
    if (input.isConnected) input.value = text;
    else composer.append(text);
  };
  getById("question").append(renderQuestion(latestQuestion, submitAnswer));
}

function showWarning(warning) {
  getById("warning").replaceChildren(...renderInlineCode(warning));
  getById("warning").hidden = !warning;
}

function renderQueueItem({ number, text }) {
  const onclick = () => runAction({ action: "unqueue", number });
  const button = createElement("button", { className: "quiet", onclick }, "Take back");
  return createElement("li", {}, createSpan("muted", "Queued"), createSpan("name", text), button);
}

function showStatus({ provider, model, effort, efforts, level, cost, cachedPercent, context, budget }) {
  getById("open-models").textContent = { scripted: "scripted", none: "Choose a model" }[provider] ?? model;
  const picker = getById("effort");
  if (picker.dataset.efforts !== efforts.join()) {
    picker.dataset.efforts = efforts.join();
    picker.replaceChildren(new Option("Effort", ""), ...efforts.map((name) => new Option(name, name)));
  }
  Object.assign(picker, { value: effort ?? "", hidden: efforts.length === 0 });
  getById("level").value = level;
  getById("cost").textContent = cost ?? "";
  getById("cached").textContent = cachedPercent ? `${cachedPercent}% cached` : "";
  Object.assign(getById("context"), { max: budget, value: context });
  getById("tokens").textContent = `${formatCompactNumber(context)} / ${formatCompactNumber(budget)}`;
}

function showSessionState(nextState) {
  const previousState = state;
  state = nextState;
  const { activity, question, queue, status } = state;
  if (question !== previousState.question) showQuestion(question);
  if (activity !== previousState.activity || state.title !== previousState.title) refreshSessionList();
  if (JSON.stringify(queue) !== JSON.stringify(previousState.queue))
    getById("queue").replaceChildren(...queue.map(renderQueueItem));
  if (state.warning !== previousState.warning) showWarning(state.warning ?? "");
  renderSessionHeading();
  document.body.dataset.activity = activity;
  getById("activity").textContent = activity === "working" ? (state.writing ?? "Working") : "";
  getById("stop").hidden = !isBusy();
  getById("send").textContent = isBusy() ? "Queue" : "Send";
  getById("level").disabled = !status;
  for (const id of ["open-models", "effort"]) getById(id).disabled = activity !== "idle";
  if (!status) return;
  showStatus(status);
  transcript.showRunningCalls(state);
  composer.draft.isStored = state.stored;
  if (!previousState.status) composer.draft.restoreFromLocalStorage();
  composer.draft.mergeReturnedMessages(state.returned);
}

function showMenus({ commands, levels }) {
  composer.commands = commands;
  const renderOption = ({ name, meaning }) =>
    createElement("option", { value: name, title: meaning }, LEVEL_LABELS[name] ?? name);
  getById("level").replaceChildren(...levels.map(renderOption));
}

function applyChanges(changes) {
  const position = scroller.scrollTop;
  const shouldAutoScroll = getDistanceToEnd() < AUTO_SCROLL_THRESHOLD_PX;
  const previousQuestion = state.question;
  if (!getById("lost").hidden) showError("");
  getById("lost").hidden = true;
  for (const change of changes) {
    if (change.type === "state") showSessionState(change);
    else if (change.type === "reset") transcript.reset();
    else if (change.type === "menus") showMenus(change);
    else if (change.type === "question") latestQuestion = change;
    else if (change.type === "draft") composer.draft.mergeServerDraft(change);
    else transcript.add(change);
  }
  if (state.question && state.question !== previousQuestion) scrollToQuestion();
  else if (previousQuestion && !state.question) scrollToEnd();
  else if (shouldAutoScroll && !state.question) scrollToEnd();
  else scroller.scrollTop = position;
  disconnectIfHidden();
}

function showDisconnectedState(reason) {
  showSessionState(DISCONNECTED_STATE);
  Object.assign(getById("lost"), { textContent: reason, hidden: false });
}

// Disconnects a hidden, idle tab, which releases the session lock so that a terminal can resume the session.
function disconnectIfHidden() {
  if (document.hidden && state.activity === "idle" && state.stored && !state.question) connection.close();
}

// Session selection

async function refreshSessionList() {
  await sidebar.refresh(connection?.id);
  const { demo } = sidebar.list;
  if (demo) {
    getById("intro").textContent =
      "This demo is scripted: no model is used, but the tools really run, in a temporary directory. " +
      "Each new session plays it once.";
    Object.assign(getById("suggestion"), { textContent: demo, hidden: false });
  }
  renderSessionHeading();
}

const startSession = ignoreConcurrentCalls(async () => {
  sidebar.close();
  if (state.activity === "idle" && !state.stored) return composer.focus();
  await runWithErrorReporting(async () => {
    const { id } = await fetchJson("sessions", {});
    if (location.hash) location.assign(`#${id}`);
    else location.replace(`#${id}`);
  });
});

function showSession() {
  connection?.close();
  showSessionState(DISCONNECTED_STATE);
  transcript.reset();
  closeAsidePanel();
  showError("");
  getById("lost").hidden = true;
  for (const id of ["cost", "cached", "tokens", "open-models"]) getById(id).textContent = "";
  const id = location.hash.slice(1);
  if (!id) return startSession();
  connection = new Connection(id, applyChanges, showDisconnectedState);
  composer.showSession(id);
  composer.focus();
  connection.open();
  refreshSessionList();
}

// Message submission

// Displays `blocks`, the output of a command run during a turn, in a panel outside the transcript so that the reply
// stays contiguous.
function showAsidePanel(blocks) {
  const close = createElement("button", { className: "quiet", ariaLabel: "Close", onclick: closeAsidePanel }, "✕");
  getById("aside").replaceChildren(close, renderReport(blocks));
}

// Closes the command output panel. Returns whether the panel was open.
function closeAsidePanel() {
  const wasOpen = getById("aside").hasChildNodes();
  getById("aside").replaceChildren();
  return wasOpen;
}

async function sendDraft(draft) {
  closeAsidePanel();
  if (state.activity !== "waiting") scrollToEnd();
  await runWithErrorReporting(async () => {
    const { blocks } = await draft.send();
    if (blocks && draft === composer.draft) showAsidePanel(blocks);
  });
}

// Keyboard and pointer events

// Closes the topmost open panel, or interrupts the turn if none is open.
function handleEscapeKey() {
  if (document.querySelector("dialog[open]") || sidebar.close() || composer.closeMenu() || closeAsidePanel()) return;
  if (document.activeElement.matches("#question input")) composer.focus();
  else if (isBusy()) getById("stop").click();
  else getById("question").querySelector(".dismiss")?.click();
}

// Posts `action`, and resets the controls to the server's values if the server rejects the request.
async function changeSetting(action) {
  if (!(await runAction(action)) && state.status) showStatus(state.status);
}

document.onkeydown = (event) => {
  if (event.key === "Escape" && !event.repeat && !event.isComposing) handleEscapeKey();
};
// Ignore the second click of a double click, which would repeat the action or activate an element displayed by the
// first click.
document.addEventListener(
  "click",
  (event) => {
    if (event.detail < 2 || !event.target.closest("button:not(.more), a, [type=checkbox]")) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);
getById("stop").onclick = ignoreConcurrentCalls(() => runAction({ action: "interrupt" }));
getById("level").onchange = ({ target }) => changeSetting({ action: "level", level: target.value });
getById("effort").onchange = ({ target }) => changeSetting({ action: "effort", effort: target.value || null });
getById("open-models").onclick = () =>
  openModelPicker(state.status, (provider, model) => postAction({ action: "model", provider, model }));
getById("open-endpoints").onclick = openEndpointsDialog;
getById("new-session").onclick = startSession;
getById("suggestion").onclick = ignoreConcurrentCalls(() => runAction({ action: "send", text: sidebar.list.demo }));
getById("to-end").onclick = () => (state.question ? scrollToQuestion() : scrollToEnd());
scroller.onscroll = () => (getById("to-end").hidden = getDistanceToEnd() < scroller.clientHeight);

window.onhashchange = showSession;
document.onvisibilitychange = () => (document.hidden ? disconnectIfHidden() : connection?.open());
setInterval(() => document.hidden || refreshSessionList(), LIST_REFRESH_MS);
showSession();
