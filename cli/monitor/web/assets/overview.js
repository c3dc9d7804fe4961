// The first page: rates, jobs, nodes and recent failures.

import { pager } from "./choices.js";
import { bar, card, h, link, message, number, percent, progress, show, size, state, table, taskLink, time } from "./parts.js";

/** @import { ClusterNode, Job, Load, Overview, RateSample } from "./api.js" */

const CHART_SAMPLES = 60;

/** @param {import("./poll.js").Poll} poll @param {import("./choices.js").Choices} choices */
export function overviewView(poll, choices) {
  const [rates, unfinished, jobList, rest] = [h("div"), h("span"), h("div.short"), h("div.stack")];
  const pages = pager(choices, "before", ["Newer", "Older"], () => {
    jobList.firstElementChild?.scrollTo(0, 0);
    refresh();
  });
  const refresh = poll(
    () => `overview?before=${choices.numbers("before").at(-1) ?? 0}`,
    (data) => {
      show(rates, tiles(data));
      show(unfinished, `${number(data.unfinished_jobs)} unfinished`);
      show(jobList, jobTable(data.jobs));
      show(rest, nodes(data), data.failures.length > 0 && failures(data));
      pages.update(data.next_before);
      pages.element.hidden = data.next_before === null && choices.get("before") === "";
    },
  );
  pages.element.hidden = true;
  return h("div.stack", rates, card("Jobs", h("div.controls", unfinished, pages.element), jobList), rest);
}

/** @param {Overview} data */
function tiles(data) {
  const history = data.history.slice(-CHART_SAMPLES);
  const now = history[history.length - 1];
  const moved = (/** @type {RateSample} */ sample) => sample.bytes_in_per_second + sample.bytes_out_per_second;
  /** @param {string} label @param {string} figure @param {string} aside @param {Element} graph */
  const tile = (label, figure, aside, graph) =>
    h("section.card.tile", h("h2", label), h("p", h("strong", figure), h("span.aside", aside)), graph);
  return h(
    "div.tiles",
    tile(
      "Busy slots",
      number(now.busy_slots),
      `of ${number(data.slots)}`,
      chart(history.map((sample) => sample.busy_slots), data.slots),
    ),
    tile(
      "Tasks a second",
      number(Number(now.tasks_per_second.toFixed(now.tasks_per_second < 100 ? 1 : 0))),
      `${number(data.running_tasks)} running, ${number(data.pending_tasks)} pending`,
      chart(history.map((sample) => sample.tasks_per_second), 0),
    ),
    tile(
      "Data a second",
      size(moved(now)),
      `${size(now.bytes_in_per_second)} in, ${size(now.bytes_out_per_second)} out`,
      chart(history.map(moved), 0),
    ),
  );
}

/** @param {number[]} values @param {number} ceiling */
function chart(values, ceiling) {
  const highest = Math.max(ceiling, ...values) || 1;
  const left = CHART_SAMPLES - values.length;
  const points = values.map((value, index) => `${left + index},${(1 - value / highest).toFixed(3)}`).join(" ");
  /** @param {string} tag @param {Record<string, string>} attributes */
  const shape = (tag, attributes) => {
    const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
    Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, value));
    return element;
  };
  const right = CHART_SAMPLES - 1;
  const svg = shape("svg", { viewBox: `0 0 ${right} 1`, preserveAspectRatio: "none", "aria-hidden": "true" });
  svg.append(shape("polygon", { points: `${left},1 ${points} ${right},1` }), shape("polyline", { points }));
  return svg;
}

/** @param {string} reason */
function warning(reason) {
  return reason !== "" && h("p.warning", message(reason));
}

/** @param {Job[]} jobs */
function jobTable(jobs) {
  return table(
    [
      ["ID", ".number", (job) => link(`#/jobs/${job.id}`, String(job.id))],
      ["Job", ".rest", (job) => h("div", link(`#/jobs/${job.id}`, h("code", job.title)), warning(job.reason))],
      ["Owner", ".dim", (job) => job.owner],
      ["State", "", (job) => state(job.state)],
      ["Progress", ".meter", progress],
      ["Done", ".number", (job) => `${number(job.done)} / ${number(job.total)}`],
      ["Failed", ".number.bad", (job) => job.failed > 0 && link(`#/jobs/${job.id}?state=failed`, number(job.failed))],
      ["Time", ".number", (job) => time(job.seconds)],
      ["Left", ".number", (job) => time(job.seconds_left)],
    ],
    jobs,
    "No jobs yet. Start one with `cluster submit`.",
  );
}

/** @param {Overview} data */
function nodes(data) {
  /** @param {keyof Load} field @param {number} worrying @returns {(node: ClusterNode) => Element | null} */
  const share = (field, worrying) => ({ load }) =>
    load && h(load[field] >= worrying ? "span.warning" : "span", percent(load[field]));
  const list = table(
    [
      ["Node", ".rest", (node) => h("div", node.name, warning(node.reason))],
      ["State", "", (node) => state(node.state)],
      ["Slots", ".meter", (node) => bar([[node.busy_slots, "running"]], node.slots)],
      ["Busy", ".number", (node) => `${node.busy_slots} / ${node.slots}`],
      ["CPU", ".number", share("cpu", Infinity)],
      ["I/O wait", ".number", share("io_wait", 0.2)],
      ["Memory", ".number", share("memory", 0.9)],
      ["Disk", ".number", share("disk", 0.9)],
      ["Net in", ".number.rate", ({ load }) => load && `${size(load.received_bytes)}/s`],
      ["Net out", ".number.rate", ({ load }) => load && `${size(load.sent_bytes)}/s`],
    ],
    data.nodes,
    "No node has joined. Start one with `cluster agent` or `cluster deploy`.",
  );
  const listed = data.nodes.length < data.node_count ? `, first ${data.nodes.length} listed` : "";
  const aside = `${number(data.ready_nodes)} of ${number(data.node_count)} ready${listed} · ${data.address}`;
  return card("Nodes", aside, h("div.short", list));
}

/** @param {Overview} data */
function failures(data) {
  const list = table(
    [
      ["Task", "", (task) => taskLink(task, `job ${task.job}, task ${task.task}`)],
      ["Cause", ".bad.wrapped", (task) => task.failure],
      ["Command", ".rest", (task) => h("code", task.command)],
      ["Node", "", (task) => task.node],
      ["Ago", ".number.dim", (task) => time(Math.max(1, (data.now_unix_micros - task.unix_micros) / 1e6))],
    ],
    data.failures,
    "",
  );
  return card("Recent failures", null, h("div.short", list));
}
