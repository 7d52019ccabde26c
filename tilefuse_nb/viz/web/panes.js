// The script, the loop nest and the IR, as lists of lines. listings.py defines a row.
import { html, onKeys } from "./dom.js";

/** @import {Host as PaneHost} from "./dom.js" */
/** @typedef {[text: string, kind: string, gutter: string, aside: string, links: string[],
 *   pick: import("./dom.js").Patch | null]} Row */

/** @param {string} text @param {RegExp} tokens */
function highlighted(text, tokens) {
  const parts = [];
  let end = 0;
  for (const token of text.matchAll(tokens)) {
    const [kind] = Object.entries(token.groups ?? {}).find(([, found]) => found) ?? [];
    parts.push(text.slice(end, token.index), html("span", { class: `tf-${kind}` }, token[0]));
    end = token.index + token[0].length;
  }
  return [...parts, text.slice(end)];
}

/** @param {string} name @param {string} title @param {PaneHost} host */
export function pane(name, title, host) {
  const list = html("div", { class: "tf-rows", tabindex: 0, role: "listbox", "aria-label": title, "data-focus": name });
  const element = html("section", { class: `tf-pane tf-${name}` }, html("header", {}, title), list);
  const tokens = new RegExp(host.looks.tokens, "g");
  /** @type {Row[]} */
  let rows = [];
  let at = 0;

  /** Scrolls the list alone, and never the page. @param {Element | null | undefined} line @param {number} above */
  function reveal(line, above) {
    if (!(line instanceof HTMLElement)) return;
    const top = line.offsetTop - list.scrollTop;
    if (top >= 0 && top + line.offsetHeight <= list.clientHeight) return;
    const wanted = line.offsetTop - above * (list.clientHeight - line.offsetHeight);
    const first = [...list.querySelectorAll("div")].find((row) => row.offsetTop >= wanted);
    list.scrollTop = (first ?? line).offsetTop;
  }

  /** @param {number} number */
  function point(number) {
    list.querySelector(".tf-current")?.classList.remove("tf-current");
    list.children[number]?.classList.add("tf-current");
    host.link(element, rows[number]?.[4] ?? []);
  }

  /** @param {number} by */
  const move = (by) => () => {
    point((at = Math.max(0, Math.min(at + by, rows.length - 1))));
    reveal(list.children[at], 0.5);
    host.say(rows[at][0].trim());
  };
  /** @param {number} number */
  const pick = (number) => rows[number][5] && host.choose(rows[number][5]);
  const [home, end, enter] = [move(-Infinity), move(Infinity), () => pick(at)];
  onKeys(list, { ArrowUp: move(-1), ArrowDown: move(1), Home: home, End: end, Enter: enter, " ": enter });
  list.onpointerleave = list.onblur = () => point(-1);
  list.onfocus = () => list.matches(":focus-visible") && point(at);

  /** @param {Row} row @param {number} number */
  function line([text, kind, gutter, aside, , patch], number) {
    const row = html(
      "div",
      {
        class: `tf-row tf-${kind} ${patch ? "tf-pickable" : ""}`,
        role: "option",
        "aria-selected": String(kind === "chosen"),
      },
      html("span", { class: "tf-gutter" }, gutter),
      html(
        "code",
        { style: `--tf-indent: ${text.length - text.trimStart().length + 2}ch` },
        ...(kind === "detail" ? [text] : highlighted(text, tokens)),
      ),
      html("span", { class: "tf-beside" }, aside),
    );
    row.onpointerenter = () => point(number);
    row.onclick = () => pick((at = number));
    return row;
  }

  return {
    element,
    /** @param {Row[]} shown */
    show(shown) {
      element.hidden = !shown.length;
      if (JSON.stringify(shown) === JSON.stringify(rows)) return;
      rows = shown;
      list.style.setProperty("--tf-gutter", `${Math.max(0, ...rows.map((row) => row[2].length))}ch`);
      list.replaceChildren(...rows.map(line));
      const marked = rows.filter(([, kind]) => kind === "chosen" || kind === "added");
      at = Math.max(0, rows.indexOf(marked.find((row) => row[4].length) ?? marked[0]));
    },
    settle: () => reveal(list.children[at], 0.3),
    /** @param {Set<string>} links */
    light(links) {
      rows.forEach((row, n) =>
        list.children[n].classList.toggle(
          "tf-linked",
          row[4].some((link) => links.has(link)),
        ),
      );
      if (!list.matches(":hover, :focus-visible")) reveal([...list.querySelectorAll(".tf-linked")].pop(), 0.7);
    },
  };
}
