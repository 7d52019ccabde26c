// The explorer: tabs, three panes and a picture, linked. Its pages come from a kernel or from a saved file.
import { button, controlBar } from "./controls.js";
import { html, keepKeys, onKeys } from "./dom.js";
import { flow } from "./flow.js";
import { pane } from "./panes.js";
import { picture } from "./scene.js";

/** @typedef {import("./dom.js").Patch} Choice */
/** @typedef {{choice: Choice, verdict: [status: string, text: string] | null, scene: import("./scene.js").Scene,
 *   panes: Record<string, import("./panes.js").Row[]>}} Page As in pages.py. */
/** @typedef {{looks: import("./dom.js").Looks, showsVerdict: boolean,
 *   turn(choice: Choice, patch: Choice): Promise<void>,
 *   save?(choice: Choice, format: string, theme: string): Promise<BlobPart>}} Source */

const PANES = { script: "Script", nest: "Loops and ops", ir: "IR" };

/** @param {Choice} choice @param {Choice} patch */
export const patched = (choice, patch) =>
  Object.fromEntries(Object.entries({ ...choice, ...patch }).filter(([, value]) => value !== null));

/** @param {Element} element */
function themeOf(element) {
  const [red, green, blue] = (getComputedStyle(element).color.match(/[\d.]+/g) ?? []).map(Number);
  return red + green + blue > 384 ? "dark" : "light";
}

/** @param {string[]} views @param {import("./dom.js").Host} host */
function tabBar(views, host) {
  const element = html("div", { role: "tablist", "aria-label": "View" });
  /** @param {number} number */
  const open = (number) => {
    const next = (number + views.length) % views.length;
    tabs[next].focus();
    host.choose({ ...host.looks.newView, view: views[next] });
  };
  const tabs = views.map((view, n) => button({ role: "tab" }, view[0].toUpperCase() + view.slice(1), () => open(n)));
  const focused = () => tabs.findIndex((tab) => tab.matches(":focus"));
  onKeys(element, { ArrowLeft: () => open(focused() - 1), ArrowRight: () => open(focused() + 1) });
  element.append(...tabs);
  return {
    element,
    /** @param {unknown} view */
    show: (view) =>
      tabs.forEach((tab, n) => {
        tab.ariaSelected = String(views[n] === view);
        tab.tabIndex = n === Math.max(views.indexOf(String(view)), 0) ? 0 : -1;
      }),
  };
}

/** @param {Source} source @param {() => Choice} choice @param {(work: Promise<unknown>) => void} wait */
function saveMenu({ looks, save }, choice, wait) {
  const menu = html(
    "select",
    { "aria-label": "File type" },
    ...looks.formats.map((f) => new Option(f.toUpperCase(), f)),
  );
  const download = async () => {
    const [format, view] = [menu.value, choice().view];
    const href = URL.createObjectURL(new Blob([(await save?.(choice(), format, themeOf(menu))) ?? ""]));
    html("a", { href, download: `${format === "html" ? "explorer" : view}.${format}` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  };
  return html(
    "span",
    { class: "tf-save" },
    button({}, "Save", () => wait(download())),
    menu,
  );
}

/** Fills `root`. `show` takes a page, `wait` reports work that fails, and `tell` puts a remark under the picture.
 *  @param {HTMLElement} root @param {Source} source */
export function explorer(root, source) {
  /** @type {Choice} */
  let choice = {};
  /** @type {ReturnType<typeof picture> | null} */
  let drawn = null;
  /** @type {{patch: Choice, done: Promise<boolean>} | null} Choices made while the last is being answered. */
  let queued = null;
  let last = Promise.resolve(true);
  /** @type {{from?: Element, links?: string[]}} */
  let linked = {};

  /** @param {Promise<unknown>} work */
  async function wait(work) {
    root.ariaBusy = "true";
    try {
      alert.textContent = "";
      await work;
      return true;
    } catch (error) {
      alert.textContent = error instanceof Error ? error.message : String(error);
      alert.scrollIntoView({ block: "nearest" });
      return false;
    } finally {
      root.ariaBusy = "false";
    }
  }

  /** @type {import("./dom.js").Host} */
  const host = {
    looks: source.looks,
    say: (text) => status.replaceChildren(text),
    link(from, links) {
      if (from === linked.from && String(links) === String(linked.links)) return; // as from one tile to the next
      linked = { from, links };
      for (const part of [...Object.values(panes), drawn]) {
        part?.light(new Set(part.element === from && part !== panes.ir ? [] : links));
      }
    },
    choose(patch) {
      if (!queued) {
        /** @type {Choice} */
        const all = {};
        last = last.then(() => {
          queued = null;
          return wait(source.turn(patched(choice, all), all));
        });
        queued = { patch: all, done: last };
      }
      Object.assign(queued.patch, patch);
      return queued.done;
    },
  };

  const panes = Object.fromEntries(Object.entries(PANES).map(([name, title]) => [name, pane(name, title, host)]));
  const [tabs, controls] = [tabBar(source.looks.views, host), controlBar(host)];
  const showsIr = button({}, "IR", () => host.choose({ shows_ir: showsIr.ariaPressed !== "true" }));
  const [headline, details] = [html("summary", {}), html("pre", {})];
  const verdict = html("details", {}, headline, details);
  const [title, canvas, notes] = ["tf-title-line", "tf-canvas", "tf-notes"].map((name) => html("div", { class: name }));
  const status = html("div", { class: "tf-readout", role: "status" });
  const remark = html("div", { class: "tf-notice", role: "status" });
  const alert = html("div", { class: "tf-alert", role: "alert" });
  const tools = [showsIr, ...(source.save ? [saveMenu(source, () => choice, wait)] : [])];
  const view = html(
    "div",
    { class: "tf-view" },
    html("div", { class: "tf-head" }, title, controls.element),
    canvas,
    status,
    remark,
    notes,
  );
  const body = html("div", { class: "tf-body" }, ...Object.values(panes).map((each) => each.element), view);
  root.append(html("div", { class: "tf-bar" }, tabs.element, ...tools), alert, verdict, body);
  root.classList.add("tf-explorer", "tex2jax_ignore", "mathjax_ignore");
  keepKeys(root);
  new ResizeObserver(() => Object.values(panes).forEach((each) => each.settle())).observe(panes.nest.element);

  /** @type {import("./scene.js").Scene | null} */
  let current = null;
  let available = 0;
  const zones = () => [...canvas.querySelectorAll("g")].filter((group) => group.tabIndex === 0);

  /** @param {import("./scene.js").Scene} scene */
  function paint(scene) {
    const focused = zones().findIndex((zone) => zone.matches(":focus"));
    available = root.clientWidth;
    drawn?.retire();
    drawn = null;
    status.replaceChildren();
    drawn = scene.marks.length ? picture(scene, flow(scene, available || Infinity), host) : null;
    canvas.replaceChildren(drawn?.element ?? "");
    zones()[focused]?.focus({ preventScroll: true });
  }
  // In the next frame, since painting changes the size that is being watched.
  const repaint = () => current && root.clientWidth && root.clientWidth !== available && paint(current);
  new ResizeObserver(() => requestAnimationFrame(repaint)).observe(root);

  /** @param {Page} page */
  function show({ scene, ...page }) {
    const [focus] = root.querySelectorAll(":focus");
    choice = page.choice;
    linked = {};
    root.dataset.view = String(choice.view);
    const isListing = root.classList.toggle("tf-listing", source.looks.listings.includes(root.dataset.view));
    tabs.show(choice.view);
    showsIr.ariaPressed = String(page.panes.ir.length > 0);
    const [outcome, text] = page.verdict ?? ["", ""];
    const isNews = isListing || ("step" in choice && outcome === "differs");
    verdict.hidden = !outcome || !(source.showsVerdict || isNews);
    verdict.className = `tf-verdict tf-${outcome.replace(" ", "-")}`;
    const parts = `${source.looks.marks[outcome]} ${text.split("\n")[0]}`.split(/`(.*?)`/);
    headline.replaceChildren(...parts.map((part, n) => (n % 2 ? html("code", {}, part) : part)));
    details.textContent = text.split("\n").slice(1).join("\n");
    for (const [name, each] of Object.entries(panes)) each.show(page.panes[name]);
    for (const each of Object.values(panes)) each.settle();

    paint((current = scene));
    title.textContent = isListing ? "" : scene.title;
    controls.show(scene.controls);
    notes.textContent = [...scene.notes, scene.hint].join(" ").trim();
    if (focus && !root.querySelector(":focus")?.checkVisibility()) {
      // A control that has gone, as "Zoom out" does, hands the focus to the picture.
      const next = [focus, zones()[0], tabs.element.querySelector("[tabindex='0']")];
      /** @type {HTMLElement} */ (next.find((each) => each?.checkVisibility()))?.focus({ preventScroll: true });
    }
  }

  return { show, wait, tell: (/** @type {string} */ text) => remark.replaceChildren(...(text ? [text] : [])) };
}
