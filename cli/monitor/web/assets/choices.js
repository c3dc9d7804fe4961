// What the reader has chosen in a view. It is kept in the address, so Back, a reload and a link keep it.

import { button, h, number } from "./parts.js";

export class Choices {
  #values;

  /** @param {string | undefined} query */
  constructor(query) {
    this.#values = new URLSearchParams(query);
  }

  /** @param {string} name */
  get(name) {
    return this.#values.get(name) ?? "";
  }

  /** A choice that is a list of numbers. @param {string} name */
  numbers(name) {
    return this.get(name).split("_").filter(Boolean).map(Number).filter(Number.isFinite);
  }

  /** An empty value takes the choice back. @param {string} name @param {string | number[]} value */
  set(name, value) {
    const text = typeof value === "string" ? value : value.join("_");
    if (text === this.get(name)) return;
    if (text) this.#values.set(name, text);
    else this.#values.delete(name);
    const [path] = location.hash.split("?");
    history.replaceState(history.state, "", `${path || "#/"}?${this.#values.toString()}`.replace(/\?$/, ""));
  }
}

/**
 * Two buttons and the page's number. The choice `name` lists where each page after the first starts.
 * @param {Choices} choices @param {string} name @param {[back: string, on: string]} labels
 * @param {() => void} onTurn
 */
export function pager(choices, name, labels, onTurn) {
  /** @type {?number} */
  let nextStart = null;
  /** @param {?number} start Of the next page, if there is one. */
  const update = (start) => {
    const page = choices.numbers(name).length + 1;
    nextStart = start;
    label.textContent = `page ${number(page)}`;
    // A button that is `disabled` would lose the focus.
    [previous.ariaDisabled, next.ariaDisabled] = [String(page === 1), String(start === null)];
  };
  /** @param {number[]} starts */
  const turnTo = (starts) => {
    choices.set(name, starts);
    update(null);
    onTurn();
  };
  const previous = button(labels[0], () => turnTo(choices.numbers(name).slice(0, -1)));
  const next = button(labels[1], () => nextStart !== null && turnTo([...choices.numbers(name), nextStart]));
  const label = h("span");
  update(null);
  return { element: h("div.group", previous, label, next), update, rewind: () => turnTo([]) };
}
