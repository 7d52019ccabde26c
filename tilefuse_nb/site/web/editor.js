// A textarea with MLIR's colours and line numbers under it.
import { html } from "../../viz/web/dom.js";

const MOST_COLOURED = 100_000; // characters; more would slow each key

/** @param {HTMLTextAreaElement} area @param {{pattern: string, codemirror: string}[]} rules as in tokens.json */
export function editor(area, rules) {
  const under = /** @type {HTMLElement} */ (area.previousElementSibling);
  const token = new RegExp(rules.map((rule) => `(${rule.pattern})`).join("|"), "g");

  /** @param {string} text */
  function line(text) {
    const row = html("div", {});
    let end = 0;
    for (const match of text.matchAll(token)) {
      const [kind] = rules[match.slice(1).findIndex((group) => group !== undefined)].codemirror.split(".");
      row.append(text.slice(end, match.index), html("span", { class: kind }, match[0]));
      end = match.index + match[0].length;
    }
    row.append(text.slice(end));
    return row;
  }

  function paint() {
    const isPlain = area.parentElement?.classList.toggle("plain", area.value.length > MOST_COLOURED);
    under.replaceChildren();
    for (const text of isPlain ? [] : area.value.split("\n")) under.append(line(text));
  }

  area.addEventListener("input", paint);
  area.addEventListener("scroll", () => (under.style.translate = `${-area.scrollLeft}px ${-area.scrollTop}px`));
  return {
    get text() {
      return area.value;
    },
    set text(text) {
      area.value = text;
      paint();
    },
    /** @param {number} number of a line, from 1; with 0, none is marked */
    mark: (number) => [...under.children].forEach((row, n) => row.classList.toggle("faulty", n + 1 === number)),
  };
}
