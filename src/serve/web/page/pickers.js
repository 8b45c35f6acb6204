// The model picker and endpoint settings dialogs.

import { getById, createElement, ignoreConcurrentCalls, fetchJson, formatCompactNumber, createSpan } from "./common.js";

// A modal dialog with a list of rows and a status or error message.
class Dialog {
  constructor(id) {
    this.view = getById(id);
    this.rows = this.view.querySelector(".rows");
    this.rows.replaceChildren();
    this.showStatus("Loading…");
    this.view.querySelector(".heading button").onclick = () => this.view.close();
    this.view.showModal();
  }

  showStatus(textContent, className = "remark") {
    Object.assign(this.view.querySelector(".remark"), { textContent, className });
  }

  showFailure(message) {
    this.showStatus(message, "remark error");
  }
}

function formatModelDetails({ context_window: window, price }) {
  const formatDollars = (amount) => `$${Number(amount.toFixed(4))}`;
  const details = [
    window && formatCompactNumber(window),
    price && `${formatDollars(price.input)} / ${formatDollars(price.output)}`,
  ];
  return details.filter(Boolean).join(" · ");
}

// Opens the model picker. `onSelect(provider, model)` returns a promise that rejects if the session cannot switch to
// `model`.
export async function openModelPicker(current, onSelect) {
  const dialog = new Dialog("models");
  const filter = Object.assign(dialog.view.querySelector("input"), { value: "", oninput: null });
  const selectModel = ignoreConcurrentCalls(async (model) => {
    try {
      await onSelect(model.provider, model.id);
      dialog.view.close();
    } catch (error) {
      dialog.showFailure(error.message);
    }
  });
  const renderRow = (model) => {
    const ariaCurrent = `${model.provider === current.provider && model.id === current.model}`;
    const name = createElement("span", { className: "name" }, createSpan("muted", `${model.provider}/`), model.id);
    const properties = { className: "row quiet", onclick: () => selectModel(model), ariaCurrent };
    return createElement("button", properties, name, createSpan("muted", formatModelDetails(model)));
  };
  dialog.view.onkeydown = (event) => {
    const focused = document.activeElement;
    const next = focused === filter ? dialog.rows.firstChild : focused.nextElementSibling;
    if (event.key === "Enter" && focused === filter) dialog.rows.firstChild?.click();
    else if (event.key === "ArrowDown") next?.focus();
    else if (event.key === "ArrowUp") (focused.previousElementSibling ?? filter).focus();
    else return;
    event.preventDefault();
  };
  try {
    const { models, problems } = await fetchJson("models");
    filter.oninput = () => {
      const words = filter.value.toLowerCase().split(" ");
      const matchesFilter = (model) =>
        words.every((word) => `${model.provider}/${model.id}`.toLowerCase().includes(word));
      dialog.rows.replaceChildren(...models.filter(matchesFilter).map(renderRow));
    };
    filter.oninput();
    const legend = "Context window, and dollars per million tokens in and out.";
    const emptyMessage = "No model is connected. Run `hame login` in a terminal, or start Ollama or LM Studio.";
    dialog.showStatus([models.length > 0 ? legend : emptyMessage, ...problems].join("\n"));
  } catch (error) {
    dialog.showFailure(error.message);
  }
}

// Renders one endpoint's controls. `saveSetting` takes a setting's name and its new value.
function renderEndpointRow({ id, address, usable, source, disabled, maxActive }, saveSetting) {
  const toggle = createElement("input", {
    type: "checkbox",
    role: "switch",
    checked: !disabled,
    ariaLabel: `Use ${id}`,
  });
  toggle.onchange = () => saveSetting("disabled", !toggle.checked);
  const limit = createElement("input", { type: "number", min: 1, placeholder: "any", value: maxActive ?? "" });
  limit.ariaLabel = `Most requests at once to ${id}`;
  // Send a non-numeric value for invalid input, so that the server rejects the request.
  limit.onchange = () =>
    saveSetting("maxActive", limit.validity.badInput ? "?" : limit.value ? Number(limit.value) : null);
  const description = usable ? [address, source].filter(Boolean).join(" · ") : "not set up";
  const name = createElement(
    "span",
    { className: "name" },
    id,
    createElement("small", { className: "muted" }, description),
  );
  return createElement("div", { className: usable ? "row" : "row unusable" }, name, limit, toggle);
}

// Opens the endpoint settings. After each save attempt, the rows are rendered from the server's last response.
export async function openEndpointsDialog() {
  const dialog = new Dialog("endpoints");
  let endpoints = [];
  let saveQueue = Promise.resolve();

  function renderEndpoints() {
    const focused = document.activeElement.ariaLabel;
    const renderRow = (endpoint) =>
      renderEndpointRow(
        endpoint,
        (set, value) => (saveQueue = saveQueue.then(() => saveSetting(endpoint.id, set, value))),
      );
    dialog.rows.replaceChildren(...endpoints.toSorted((a, b) => b.usable - a.usable).map(renderRow));
    [...dialog.rows.querySelectorAll("input")].find((input) => input.ariaLabel === focused)?.focus();
  }

  async function saveSetting(id, set, value) {
    try {
      endpoints = await fetchJson("endpoints", { id, set, value });
      const isEffective = endpoints.find((endpoint) => endpoint.id === id)?.[set] === value;
      if (isEffective) dialog.showStatus(`Saved ${id} in your settings file.`);
      else dialog.showFailure(`Saved in your settings file, but this project's settings for ${id} override it.`);
    } catch (error) {
      dialog.showFailure(`Not saved: ${error.message}`);
    }
    renderEndpoints();
  }

  try {
    endpoints = await fetchJson("endpoints");
    dialog.showStatus("The number limits how many requests run at once. Changes go into your settings file.");
    renderEndpoints();
  } catch (error) {
    dialog.showFailure(error.message);
  }
}
