// One job: its progress, the report's verdict, its timeline, and its tasks.

import { pager } from "./choices.js";
import {
  bar, button, card, facts, h, link, message, number, percent, progress, show, size, state, table, taskLink, time,
} from "./parts.js";
import { stepsCard } from "./steps.js";
import { timelineCard } from "./timeline.js";

/** @import { Job, JobPage, Report } from "./api.js" */
/** @import { Choices } from "./choices.js" */
/** @import { Poll } from "./poll.js" */

const FILTERS = ["all", "failed", "running", "pending", "succeeded", "cancelled"];
const VERDICTS = new Map([
  ["cpu", "Limited by CPU"],
  ["waiting", "Mostly waiting"],
  ["network", "Limited by the network"],
  ["stragglers", "Held up by stragglers"],
  ["input", "Limited by its input"],
]);
/** @type {[keyof Report["time"], string][]} */
const SHARES = [
  ["cpu", "computing"],
  ["waiting", "running without a CPU"],
  ["network", "idle for transfers"],
  ["stragglers", "idle behind stragglers"],
  ["input", "idle for input"],
  ["other", "otherwise idle"],
];
const REPORT_REFRESH_MS = 3000;

/** @param {Poll} poll @param {string} id @param {Choices} choices */
export function jobView(poll, id, choices) {
  const heading = h("section.title");
  const [steps, verdict] = [h("div"), h("div")];
  poll(
    () => `jobs/${id}/report`,
    ({ read, report }) => {
      if (report) show(verdict, reportCard(report));
      else show(verdict, card("Where the time went", `reading tasks: ${percent(read)}`));
      return report ? REPORT_REFRESH_MS : 0;
    },
  );
  const tasks = taskCard(poll, id, choices, (page) => {
    show(heading, ...jobHeading(page.job));
    show(steps, page.steps.length > 0 && stepsCard(page.steps));
  });
  return h("div.stack", heading, steps, timelineCard(poll, id, choices), verdict, tasks);
}

/** @param {Job} job */
function jobHeading(job) {
  return [
    h("div.heading", h("h1", job.title), state(job.state)),
    progress(job),
    facts([
      ["Done", `${number(job.done)} of ${number(job.total)}`],
      ["Failed", job.failed > 0 && h("span.bad", number(job.failed))],
      ["Running", job.running > 0 && number(job.running)],
      ["Pending", job.pending > 0 && number(job.pending)],
      ["Cancelled", job.cancelled > 0 && number(job.cancelled)],
      ["Time", time(job.seconds)],
      ["Left", time(job.seconds_left)],
      ["Data in", job.bytes_in > 0 && size(job.bytes_in)],
      ["Data out", job.bytes_out > 0 && size(job.bytes_out)],
      ["Owner", job.owner],
    ]),
    job.reason !== "" && h("p.warning", message(job.reason)),
  ];
}

/** @param {Report} report */
function reportCard(report) {
  /** @param {number[]} tasks */
  const links = (tasks) => h("span.links", ...tasks.map((task) => taskLink({ job: report.id, task })));
  const path = report.critical_path.map(({ task, step }) => taskLink({ job: report.id, task }, step));
  const shares = SHARES.filter(([kind]) => report.time[kind] >= 0.005);
  const judgement = h(
    "div.prose",
    report.verdict && h("h3", VERDICTS.get(report.verdict)),
    h("p", message(report.explanation)),
    ...report.advice.map((advice) => h("p.advice", message(advice))),
    report.verdict && h("p.dim", report.network.explanation),
  );
  const figures = h(
    "div.prose",
    report.verdict && bar(shares.map(([kind]) => [report.time[kind], kind]), 1),
    report.verdict &&
      h("div.legend", ...shares.map(([kind, name]) => h(`span.${kind}`, `${percent(report.time[kind])} ${name}`))),
    report.seconds &&
      facts([
        ["Median task", time(report.seconds.p50)],
        ["p90", time(report.seconds.p90)],
        ["p99", time(report.seconds.p99)],
        ["Longest", time(report.seconds.max)],
        ["Queued", report.queued_seconds >= 0.1 && time(report.queued_seconds)],
        ["Slowest tasks", links(report.slowest.map(({ task }) => task))],
        ["Critical path", path.length > 0 && h("span.links", ...path)],
      ]),
    ...report.failures.slice(0, 5).map((group) => {
      const stage = group.step !== null ? ` in step ${group.step}` : group.stage !== null ? ` in stage ${group.stage}` : "";
      const cause = h("span.bad", `${number(group.count)} failed${stage}: ${group.description}`);
      return h("p", cause, group.count === 1 ? " · task " : " · tasks ", links(group.tasks));
    }),
  );
  return card("Where the time went", null, h("div.columns", judgement, figures));
}

/**
 * @param {Poll} poll @param {string} id @param {Choices} choices
 * @param {(page: JobPage) => void} showJob
 */
function taskCard(poll, id, choices, showJob) {
  const [list, matches] = [h("div"), h("span")];
  const pages = pager(choices, "after", ["Previous", "Next"], () => refresh());
  /** @param {string} name @param {string} value */
  const narrow = (name, value) => {
    choices.set(name, value);
    pages.rewind();
  };
  const filters = FILTERS.map((name) => button(name, () => narrow("state", name)));
  const search = Object.assign(document.createElement("input"), {
    type: "search",
    placeholder: "Search items",
    ariaLabel: "Search items",
    value: choices.get("search"),
    oninput: () => narrow("search", search.value.trim()),
  });

  const refresh = poll(
    () => {
      const after = String(choices.numbers("after").at(-1) ?? 0);
      const query = new URLSearchParams({ state: choices.get("state"), search: choices.get("search"), after });
      return `jobs/${id}?${query.toString()}`;
    },
    (page) => {
      showJob(page);
      show(list, taskTable(page, choices.get("search") !== ""));
      show(matches, matchCount(page));
      pages.update(page.next_after);
      for (const filter of filters) filter.ariaPressed = String(filter.textContent === (choices.get("state") || "all"));
    },
  );
  return card("Tasks", h("div.controls", matches, search, h("div.group", ...filters), pages.element), list);
}

/** @param {JobPage} page */
function matchCount({ matches, may_match_more }) {
  return `${may_match_more ? "at least " : ""}${number(matches)} ${matches === 1 ? "task" : "tasks"}`;
}

/** @param {JobPage} page @param {boolean} isSearch */
function taskTable({ tasks, steps, next_after }, isSearch) {
  const none = next_after === null ? "No task matches." : `No match up to task ${number(next_after)}. Next searches further.`;
  return table(
    [
      ["Task", ".number", (task) => taskLink(task)],
      [steps.length > 0 ? "Step" : "", "", (task) => task.step],
      ["State", "", (task) => state(task.state)],
      ["Command", ".rest", (task) => link(`#/jobs/${task.job}/tasks/${task.task}`, h("code", task.command))],
      ["", ".bad.wrapped", (task) => task.failure],
      ["Node", "", (task) => task.node],
      ["Time", ".number", (task) => time(task.seconds)],
      ["CPU", ".number", (task) => time(task.cpu_seconds)],
      ["Memory", ".number", (task) => size(task.peak_memory_bytes)],
    ],
    tasks,
    isSearch ? `${none} Only items are searched, not commands, and case matters.` : none,
  );
}
