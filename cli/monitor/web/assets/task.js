// One task: what it ran, how it ended, and its output.

import { card, facts, h, show, size, state, table, time } from "./parts.js";

/**
 * @typedef {{lines: string[], note: string}} Output
 * @typedef {{name: string, command: string, seconds: ?number, cpu_seconds: ?number,
 *   peak_memory_bytes: ?number}} Stage
 * @typedef {{task: import("./parts.js").Task, stages: Stage[], stdout: Output, stderr: Output}} TaskPage
 */

/** A task that has ended changes only if its job is retried. */
const ENDED_REFRESH_MS = 10_000;

/** @param {import("./main.js").Poll} poll @param {string} job @param {string} number */
export function taskView(poll, job, number) {
  const page = h("div.stack");
  poll(
    () => `jobs/${job}/tasks/${number}`,
    (/** @type {TaskPage} */ { task, stages, stdout, stderr }) => {
      const heading = h(
        "section.title",
        h("div.heading", h("h1", `Task ${task.task}`), state(task.state)),
        stages.length === 0 && h("pre.command", task.command),
        facts([
          ["Failure", task.failure !== "" && h("span.bad", task.failure)],
          ["Node", task.node],
          ["Time", time(task.seconds)],
          ["CPU", time(task.cpu_seconds)],
          ["Peak memory", size(task.peak_memory_bytes)],
          ["Attempts", task.attempts > 0 && String(task.attempts)],
        ]),
      );
      const outputs = [output("Standard output", stdout), output("Standard error", stderr)];
      show(page, heading, stages.length > 0 && stageCard(stages), ...outputs);
      return task.state === "running" || task.state === "pending" ? undefined : ENDED_REFRESH_MS;
    },
  );
  return page;
}

/** @param {Stage[]} stages */
function stageCard(stages) {
  const list = table(
    [
      ["Stage", "", (stage) => stage.name],
      ["Command", ".rest", (stage) => h("pre", stage.command)],
      ["Time", ".number", (stage) => time(stage.seconds)],
      ["CPU", ".number", (stage) => time(stage.cpu_seconds)],
      ["Memory", ".number", (stage) => size(stage.peak_memory_bytes)],
    ],
    stages,
    "",
  );
  return card("Stages", null, list);
}

/** @param {string} title @param {Output} output */
function output(title, { lines, note }) {
  const text = lines.length > 0 && h("div.output", h("pre", lines.join("\n")));
  return card(title, note || (!text && "empty"), text);
}
