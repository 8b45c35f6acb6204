// The list of sessions.

import { getById, createElement, fetchJson, createSpan } from "./common.js";

const ACTIVITY_LABELS = { working: "working", waiting: "needs you" };

function formatTime(updated) {
  const time = new Date(updated);
  const isToday = time.toDateString() === new Date().toDateString();
  return time.toLocaleString([], isToday ? { timeStyle: "short" } : { month: "short", day: "numeric" });
}

function renderSessionLink({ id, title, updated, activity, live }, currentId) {
  const label = live ? `live, ${live}` : ACTIVITY_LABELS[activity];
  const note = label ? createSpan("busy", label) : createSpan("muted", formatTime(updated));
  return createElement(
    "a",
    { href: `#${id}`, ariaCurrent: `${id === currentId}`, title },
    createSpan("name", title),
    note,
  );
}

export class Sidebar {
  // The latest response to `GET sessions`: `directory`, `sessions` and `demo`.
  list = { sessions: [] };
  #renderedKey = "";
  #requestCount = 0;

  constructor() {
    getById("menu").onclick = () => document.body.classList.add("menu-open");
    getById("shade").onclick = () => this.close();
    // An `onclick` handler that returns false would cancel the link's navigation.
    getById("sessions").addEventListener("click", () => this.close());
  }

  // Closes the sidebar overlay used on narrow screens. Returns whether the overlay was open.
  close() {
    const wasOpen = document.body.classList.contains("menu-open");
    document.body.classList.remove("menu-open");
    return wasOpen;
  }

  async refresh(currentId) {
    const requestNumber = ++this.#requestCount;
    const list = await fetchJson("sessions").catch(() => null);
    if (requestNumber !== this.#requestCount) return;
    // If the request failed, keep the list but clear each session's activity.
    this.list = list ?? { ...this.list, sessions: this.list.sessions.map((row) => ({ ...row, activity: null, live: null })) };
    const renderKey = JSON.stringify([this.list, currentId]);
    if (renderKey === this.#renderedKey) return;
    this.#renderedKey = renderKey;
    const { sessions, directory = "", demo } = this.list;
    getById("sessions").replaceChildren(...sessions.map((row) => renderSessionLink(row, currentId)));
    Object.assign(getById("directory"), { textContent: demo ? "demo" : directory.split("/").at(-1), title: directory });
  }
}
