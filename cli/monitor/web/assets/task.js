// One task: what it ran, how it and its earlier attempts ended, and its output.

import { card, facts, h, message, show, size, state, table, time } from "./parts.js";

/** @import { AttemptHistory, Output, Stage, TaskPage } from "./api.js" */

/** A task that has ended changes only if its job is retried. */
const ENDED_REFRESH_MS = 10_000;

/** @param {import("./poll.js").Poll} poll @param {string} job @param {string} number */
export function taskView(poll, job, number) {
  const [heading, stages, history, stdout, stderr] = [h("section.title"), h("div"), h("div"), h("div"), h("div")];
  poll(
    () => `jobs/${job}/tasks/${number}`,
    (page) => {
      show(heading, ...taskHeading(page));
      show(stages, page.stages.length > 0 && stageCard(page.stages));
      show(history, (page.history.attempts.length > 0 || page.history.note !== "") && historyCard(page.history));
      showOutput(stdout, "Standard output", page.stdout, page.is_live);
      showOutput(stderr, "Standard error", page.stderr, page.is_live);
      return page.is_live || page.task.state === "pending" ? undefined : ENDED_REFRESH_MS;
    },
  );
  return h("div.stack", heading, stages, history, stdout, stderr);
}

/** @param {TaskPage} page */
function taskHeading({ task, command, stages, warning }) {
  return [
    h("div.heading", h("h1", `Task ${task.task}`), state(task.state)),
    stages.length === 0 && h("pre.command", command),
    facts([
      ["Failure", task.failure !== "" && h("span.bad", task.failure)],
      ["Node", task.node],
      ["Time", time(task.seconds)],
      ["CPU", time(task.cpu_seconds)],
      ["Peak memory", size(task.peak_memory_bytes)],
      ["Attempts", task.attempts > 0 && String(task.attempts)],
    ]),
    warning !== "" && h("p.warning", warning),
  ];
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

/** @param {AttemptHistory} history */
function historyCard({ attempts, note }) {
  const list = table(
    [
      ["Attempt", "", (attempt) => String(attempt.attempt)],
      ["Node", "", (attempt) => attempt.node],
      ["Started", "", (attempt) => attempt.started],
      ["Time", ".number", (attempt) => time(attempt.seconds)],
      ["Cause", ".bad.wrapped", (attempt) => attempt.outcome],
      ["End of standard error", ".rest", ({ stderr_end }) => stderr_end.length > 0 && h("pre", stderr_end.join("\n"))],
    ],
    attempts,
    "",
  );
  return card("Earlier attempts", note, attempts.length > 0 && list);
}

/** @param {HTMLElement} place @param {string} title @param {Output} output @param {boolean} isLive */
function showOutput(place, title, { lines, note }, isLive) {
  const [shown, selection] = [place.querySelector("pre"), getSelection()];
  const isSelected = shown && selection?.isCollapsed === false && selection.containsNode(shown, true);
  let text = lines.join("\n");
  // More may be added to selected text, but dropping its start would move or end the selection.
  if (isSelected && !text.startsWith(shown.textContent)) {
    [text, note] = [shown.textContent, "paused while text is selected"];
  }
  const nothing = isLive ? "nothing has come yet" : "empty";
  const aside = message(note || (lines.length === 0 ? nothing : ""));
  show(place, card(title, aside, text !== "" && h("div.output", h("pre", text))));
}
