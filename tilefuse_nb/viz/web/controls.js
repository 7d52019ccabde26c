// A view's menus, sliders and buttons. scene.py defines a control.
import { html, onKeys } from "./dom.js";

/** @typedef {[kind: string, label: string, value: number, most: number, patch: import("./dom.js").Patch,
 *   options: [string, import("./dom.js").Patch][]]} Control */
/** @typedef {{element: HTMLElement, update(control: Control): void}} Widget */

const WHOLE_RUN = 6000; // milliseconds that playing takes, within the two limits on a frame below
const [FASTEST, SLOWEST] = [80, 600];

/** A button that Enter presses even where the host page takes that key.
 *  @param {import("./dom.js").Attributes} attributes @param {string} text @param {() => void} press */
export function button(attributes, text, press) {
  const element = html("button", { type: "button", ...attributes }, text);
  element.onclick = press;
  onKeys(element, { Enter: press, " ": press });
  return element;
}

/** @param {HTMLInputElement} slider @param {(value: number) => Promise<boolean>} set
 *  @param {(value: number) => number} from */
function playButton(slider, set, from) {
  let run = 0; // odd while playing
  const element = button({ class: "tf-play" }, "Play", async () => {
    const own = ++run;
    element.textContent = own % 2 ? "Pause" : "Play";
    if (own % 2 === 0) return;
    const last = Number(slider.max);
    const frame = Math.min(Math.max(WHOLE_RUN / last, FASTEST), SLOWEST);
    let time = slider.valueAsNumber < last && element.dataset.resumes ? slider.valueAsNumber : 0;
    element.dataset.resumes = "true";
    for (time = from(time); time <= last && run === own && element.isConnected; time = from(time + 1)) {
      const [isShown] = await Promise.all([set(time), new Promise((done) => setTimeout(done, frame))]);
      if (!isShown) break;
    }
    if (run === own) element.click();
  });
  slider.addEventListener("input", () => run % 2 && element.click());
  return element;
}

/** @param {Control} first @param {import("./dom.js").Host} host @returns {Widget} */
function widgetFor(first, host) {
  const [kind, label] = first;
  let control = first;
  /** @param {number} value */
  const set = (value) => host.choose(JSON.parse(JSON.stringify(control[4]).replace('"$"', String(value))));
  /** @param {HTMLElement} element @param {() => void} refresh @returns {Widget} */
  const widget = (element, refresh) => ({
    element,
    update(next) {
      control = next;
      refresh();
    },
  });

  let moves = 0; // not yet answered; an answer to an earlier one must not pull the control back
  /** @param {Promise<boolean>} answer @param {() => void} refresh */
  function moved(answer, refresh) {
    moves++;
    answer.finally(() => --moves || refresh());
  }

  if (kind === "button")
    return widget(
      button({}, label, () => host.choose(control[4])),
      () => {},
    );
  if (kind === "menu") {
    const menu = html("select", { "aria-label": label });
    menu.onchange = () => moved(host.choose(control[5][menu.selectedIndex][1]), refresh);
    const refresh = () =>
      moves || menu.replaceChildren(...control[5].map(([text], n) => new Option(text, text, false, n === control[2])));
    return widget(html("label", {}, label, menu), refresh);
  }
  if (kind.endsWith("number")) {
    const steps = kind === "number" ? { min: 0.001, step: "any" } : { min: 0, step: 1 };
    const input = html("input", { type: "number", max: 2 ** 40, required: "", ...steps });
    input.onchange = () => input.reportValidity() && set(input.valueAsNumber);
    onKeys(input, { Enter: () => input.dispatchEvent(new Event("change")) });
    return widget(html("label", {}, label, input), () => (input.valueAsNumber = control[2]));
  }
  const [slider, shown] = [html("input", { type: "range", min: 0, "aria-label": label }), html("output", {})];
  /** A saved file holds only some values, and lists those. @param {number} value @param {boolean} isUp */
  function held(value, isUp) {
    const values = control[5].map(([text]) => Number(text));
    return (isUp ? values.find((each) => each >= value) : values.findLast((each) => each <= value)) ?? null;
  }
  /** @param {number} value @returns {number} the first from there on that can be shown */
  const from = (value) => (control[5].length ? (held(value, true) ?? Infinity) : value);
  function refresh() {
    slider.max = String(control[3]);
    if (!moves) slider.valueAsNumber = control[2];
    shown.textContent = `${control[2]} of 0…${control[3]}`;
  }
  slider.oninput = () => {
    const [value, isUp] = [slider.valueAsNumber, slider.valueAsNumber > control[2]];
    moved(set(held(value, isUp) ?? held(value, !isUp) ?? value), refresh);
  };
  const parts = kind === "player" ? [playButton(slider, set, from), label] : [label];
  return widget(html("span", { class: "tf-slider" }, ...parts, slider, shown), refresh);
}

/** Controls outlive a page, so that a drag or a run goes on across it. @param {import("./dom.js").Host} host */
export function controlBar(host) {
  const element = html("div", { class: "tf-controls" });
  /** @type {Map<string, Widget>} */
  const widgets = new Map();
  return {
    element,
    /** @param {Control[]} controls */
    show(controls) {
      const keys = controls.map(([kind, label]) => `${kind} ${label}`);
      for (const [key, widget] of widgets) {
        if (keys.includes(key)) continue;
        widget.element.remove();
        widgets.delete(key);
      }
      controls.forEach((control, number) => {
        const widget = widgets.get(keys[number]) ?? widgetFor(control, host);
        widgets.set(keys[number], widget);
        widget.update(control);
        if (element.children[number] !== widget.element)
          element.insertBefore(widget.element, element.children[number] ?? null);
      });
    },
  };
}
