// DOM and HTTP helpers. Text is always inserted as text nodes.

export const getById = (id) => document.getElementById(id);

// Creates an element. String children become text nodes, and falsy children are omitted.
export function createElement(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

export const createSpan = (className, text) => createElement("span", { className }, text);

// Converts `text` to child nodes, with each backtick-quoted part in a `code` element.
export const renderInlineCode = (text) =>
  text.split(/`([^`\n]+)`/).map((part, index) => (index % 2 ? createElement("code", {}, part) : part));

export const formatCompactNumber = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 })
  .format;

export const UNREACHABLE_MESSAGE =
  "hame web is not responding. If it was restarted, open the new address that it printed.";

export const buildSessionPath = (id) => `sessions/${encodeURIComponent(id)}`;

// Sends a GET request, or a POST if `body` is set. Throws an error with the response text unless the status is 2xx.
export async function fetchJson(path, body, options = {}) {
  const postOptions = body && { method: "POST", body: JSON.stringify(body) };
  let response;
  try {
    response = await fetch(path, { ...postOptions, ...options });
  } catch {
    throw new Error(UNREACHABLE_MESSAGE);
  }
  if (!response.ok) throw new Error((await response.text()).trim());
  return response.json();
}

// Displays `message` above the composer. An empty `message` hides the error element.
export function showError(message) {
  getById("problem").replaceChildren(...renderInlineCode(message));
  getById("problem").hidden = !message;
}

// Runs `operation` and displays any error. Returns whether `operation` succeeded.
export async function runWithErrorReporting(operation) {
  showError("");
  try {
    await operation();
    return true;
  } catch (error) {
    showError(error.message);
    return false;
  }
}

// Wraps `operation` so that calls are ignored while an earlier call is pending.
export function ignoreConcurrentCalls(operation) {
  let isRunning = false;
  return async (...args) => {
    if (isRunning) return;
    isRunning = true;
    try {
      await operation(...args);
    } finally {
      isRunning = false;
    }
  };
}
