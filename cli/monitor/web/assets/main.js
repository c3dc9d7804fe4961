// Picks the view that the address names, and keeps its data fresh.

import { jobView } from "./job.js";
import { overviewView } from "./overview.js";
import { h, link } from "./parts.js";
import { taskView } from "./task.js";

/**
 * Fetches `path()` now and then again and again, for as long as the view is open. `show` may return
 * the milliseconds to wait. The result fetches again at once, for when `path()` has changed.
 * @typedef {(path: () => string, show: (data: any) => number | void) => () => void} Poll
 */

const REFRESH_MS = 1000;
const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const trail = /** @type {HTMLElement} */ (document.getElementById("trail"));
const banner = /** @type {HTMLElement} */ (document.getElementById("problem"));
let view = new AbortController();

/** @param {AbortSignal} closed @returns {Poll} */
function poller(closed) {
  /** @type {Map<unknown, string>} */
  const problems = new Map();
  return (path, show) => {
    let latest = 0;
    const refresh = async () => {
      const turn = ++latest;
      const isWanted = () => turn === latest && !closed.aborted;
      const { data, problem } = await get(path(), closed);
      if (!isWanted()) return;
      problem ? problems.set(path, problem) : problems.delete(path);
      banner.textContent = [...problems.values()][0] ?? "";
      const wait = (problem ? undefined : show(data)) ?? REFRESH_MS;
      // Frames stop in a hidden tab, and so does the polling.
      setTimeout(() => requestAnimationFrame(() => isWanted() && refresh()), wait);
    };
    refresh();
    return refresh;
  };
}

/** @param {string} path @param {AbortSignal} signal @returns {Promise<{data?: any, problem?: string}>} */
async function get(path, signal) {
  try {
    const reply = await fetch(`api/${path}`, { signal });
    return reply.ok ? { data: await reply.json() } : { problem: await reply.text() };
  } catch {
    return { problem: "`cluster web` has stopped" };
  }
}

function route() {
  view.abort();
  view = new AbortController();
  const poll = poller(view.signal);
  const [, job, task, query] = /^#\/jobs\/(\d+)(?:\/tasks\/(\d+))?(?:\?(.*))?$/.exec(location.hash) ?? [];
  const steps = [job && link(`#/jobs/${job}`, `job ${job}`), task && h("span", `task ${task}`)];
  trail.replaceChildren(...steps.filter((step) => step instanceof Node));
  document.title = [task && `task ${task}`, job && `job ${job}`, "cluster"].filter(Boolean).join(" · ");
  banner.textContent = "";
  if (task) main.replaceChildren(taskView(poll, job, task));
  else if (job) main.replaceChildren(jobView(poll, job, new URLSearchParams(query)));
  else main.replaceChildren(overviewView(poll));
}

addEventListener("hashchange", route);
route();
