// What every view is made of. Strings only ever become text nodes, never markup.

/** @typedef {Node | string | null | undefined | false} Child */

/** Makes an element from `tag.class.class`. @param {string} name @param {...Child} children */
export function h(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  element.append(...children.filter((child) => typeof child === "string" || child instanceof Node));
  return element;
}

/** @param {string} href @param {...Child} children */
export function link(href, ...children) {
  return Object.assign(h("a", ...children), { href });
}

/** @param {string} label @param {() => unknown} onclick */
export function button(label, onclick) {
  return Object.assign(h("button", label), { onclick });
}

/** One of our own sentences, in which backticks mark what to type. Not for users' text. @param {string} text */
export function message(text) {
  return h("span", ...text.split(/`([^`]+)`/).map((part, index) => (index % 2 === 1 ? h("code", part) : part)));
}

/** Gives `parent` these children, changing only what differs. @param {Element} parent @param {...Child} children */
export function show(parent, ...children) {
  patch(parent, h("div", ...children));
}

/** Keeping nodes keeps the reader's selection, focus and scroll. @param {Node} old @param {Node} fresh */
function patch(old, fresh) {
  const wanted = [...fresh.childNodes];
  while (old.childNodes.length > wanted.length) old.lastChild?.remove();
  wanted.forEach((child, index) => {
    const current = old.childNodes[index];
    if (!current) old.appendChild(child);
    else if (current instanceof Element && current.cloneNode().isEqualNode(child.cloneNode())) patch(current, child);
    else if (current.isEqualNode(child)) return;
    else if (current instanceof Text && child instanceof Text && child.data.startsWith(current.data)) {
      current.appendData(child.data.slice(current.length));
    } else current.replaceWith(child);
  });
}

/** @param {string} title @param {Child} aside @param {...Child} children */
export function card(title, aside, ...children) {
  return h("section.card", h("div.heading", h("h2", title), h("div.aside", aside)), ...children);
}

/**
 * @template Row
 * @param {[heading: string, classes: string, cell: (row: Row) => Child][]} columns
 * @param {Row[]} rows
 * @param {string} empty
 */
export function table(columns, rows, empty) {
  if (rows.length === 0) return h("p.empty", message(empty));
  const head = h("tr", ...columns.map(([heading, classes]) => h(`th${classes}`, heading)));
  /** @param {Row} row */
  const cells = (row) =>
    columns.map(([heading, classes, content]) => {
      const cell = h(`td${classes}`, content(row) || null);
      // A narrow screen has no room for columns, and labels each cell instead.
      cell.dataset.heading = heading;
      return cell;
    });
  const body = rows.map((row) => h("tr", ...cells(row)));
  return h("div.scroll", h("table", h("thead", head), h("tbody", ...body)));
}

/** @param {string} name */
export function state(name) {
  return h(`span.state.${name}`, name);
}

/** @param {[amount: number, kind: string][]} parts @param {number} whole */
export function bar(parts, whole) {
  const pieces = parts.filter(([amount]) => amount > 0).map(([amount, kind]) => {
    const piece = h(`span.${kind}`);
    piece.style.width = `${(100 * amount) / whole}%`;
    return piece;
  });
  return h("div.bar", ...pieces);
}

/** @param {import("./api.js").Job | import("./api.js").Step} job */
export function progress(job) {
  return bar(
    [[job.done, "succeeded"], [job.failed, "failed"], [job.cancelled, "cancelled"], [job.running, "running"]],
    job.total,
  );
}

/** Labelled figures in a row; those without a value are left out. @param {[string, Child][]} pairs */
export function facts(pairs) {
  const shown = pairs.filter(([, value]) => value);
  return h("dl.facts", ...shown.map(([label, value]) => h("div", h("dt", label), h("dd", value))));
}

/** @param {{job: number, task: number}} task @param {string} text */
export function taskLink({ job, task }, text = String(task)) {
  return link(`#/jobs/${job}/tasks/${task}`, text);
}

/** @param {number} value */
export function number(value) {
  return value.toLocaleString("en");
}

/** @param {number} share */
export function percent(share) {
  return `${Math.round(share * 100)}%`;
}

/** @param {?number} seconds */
export function time(seconds) {
  if (seconds === null) return "";
  if (seconds < 1) return `${(seconds * 1000).toFixed(seconds < 0.01 ? 1 : 0)} ms`;
  if (seconds < 60) return `${seconds.toFixed(1)} s`;
  const [minor, units] = seconds < 3600 ? [seconds, "ms"] : [seconds / 60, "hm"];
  return `${Math.floor(minor / 60)}${units[0]} ${String(Math.floor(minor % 60)).padStart(2, "0")}${units[1]}`;
}

/** @param {?number} bytes */
export function size(bytes) {
  if (bytes === null) return "";
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  const amount = bytes / 1024 ** power;
  return `${amount.toFixed(power > 0 && amount < 100 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}
