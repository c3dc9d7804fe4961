// One task: what it ran, how it ended, and its output.

import { card, facts, h, show, size, state, time } from "./parts.js";

/**
 * @typedef {{lines: string[], note: string}} Output
 * @typedef {{task: import("./parts.js").Task, stdout: Output, stderr: Output}} TaskPage
 */

/** A task that has ended changes only if its job is retried. */
const ENDED_REFRESH_MS = 10_000;

/** @param {import("./main.js").Poll} poll @param {string} job @param {string} number */
export function taskView(poll, job, number) {
  const page = h("div.stack");
  poll(
    () => `jobs/${job}/tasks/${number}`,
    (/** @type {TaskPage} */ { task, stdout, stderr }) => {
      const heading = h(
        "section.title",
        h("div.heading", h("h1", `Task ${task.task}`), state(task.state)),
        h("pre.command", task.command),
        facts([
          ["Failure", task.failure !== "" && h("span.bad", task.failure)],
          ["Node", task.node],
          ["Time", time(task.seconds)],
          ["CPU", time(task.cpu_seconds)],
          ["Peak memory", size(task.peak_memory_bytes)],
          ["Attempts", task.attempts > 0 && String(task.attempts)],
        ]),
      );
      show(page, heading, output("Standard output", stdout), output("Standard error", stderr));
      return task.state === "running" || task.state === "pending" ? undefined : ENDED_REFRESH_MS;
    },
  );
  return page;
}

/** @param {string} title @param {Output} output */
function output(title, { lines, note }) {
  const text = lines.length > 0 && h("div.output", h("pre", lines.join("\n")));
  return card(title, note || (!text && "empty"), text);
}
