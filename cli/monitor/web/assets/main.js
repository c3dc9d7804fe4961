// Opens the view that the address names.

import { Choices } from "./choices.js";
import { jobView } from "./job.js";
import { overviewView } from "./overview.js";
import { h, link, message, show } from "./parts.js";
import { poller } from "./poll.js";
import { restorePosition, savePosition } from "./position.js";
import { taskView } from "./task.js";

const ADDRESS = /^(?:#\/?(?:jobs\/([^/?]+)(?:\/tasks\/(\d+))?\/?)?(?:\?(.*))?)?$/;
const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const trail = /** @type {HTMLElement} */ (document.getElementById("trail"));
const banner = /** @type {HTMLElement} */ (document.getElementById("problem"));
let view = new AbortController();

function route() {
  savePosition(main);
  view.abort();
  view = new AbortController();
  const poll = poller(view.signal, {
    onProblem: (problem) => show(banner, problem !== "" && message(problem)),
    onLoaded: () => restorePosition(main),
  });
  const [address, job, task, query] = ADDRESS.exec(location.hash) ?? [];
  const choices = new Choices(query);
  const steps = [job && link(`#/jobs/${job}`, `job ${job}`), task && h("span", `task ${task}`)];
  trail.replaceChildren(...steps.filter((step) => step instanceof Node));
  document.title = [task && `task ${task}`, job && `job ${job}`, "cluster"].filter(Boolean).join(" · ");
  banner.replaceChildren();
  main.replaceChildren();
  scrollTo(0, 0);

  if (address === undefined) banner.append("There is no such page.");
  else if (!job) main.append(overviewView(poll, choices));
  else if (!/^\d+$/.test(job)) redirectToId(poll, job);
  else if (task) main.append(taskView(poll, job, task));
  else main.append(jobView(poll, job, choices));
}

/**
 * A name or `last` may mean another job a moment later, so the address gets the id instead.
 * @param {import("./poll.js").Poll} poll @param {string} selector As the address spells it.
 */
function redirectToId(poll, selector) {
  poll(
    () => `job-id?selector=${selector.replace(/[&+]/g, encodeURIComponent)}`,
    (id) => location.replace(location.hash.replace(`jobs/${selector}`, `jobs/${id}`)),
  );
}

addEventListener("hashchange", route);
route();
