// Names come from the user's IR, so they only ever become text nodes and attribute values.

/** @typedef {Record<string, string | number>} Attributes */
/** @typedef {Record<string, unknown>} Patch Fields of a choice; null puts one back to its default. */
/** @typedef {{size?: number, fill?: string, stroke?: string, width?: number, opacity?: number, round?: number,
 *   bold?: boolean, italic?: boolean, upright?: boolean, mono?: boolean, dashed?: boolean, hatch?: boolean,
 *   halo?: boolean}} Style */
/** @typedef {{views: string[], listings: string[], newView: Patch, formats: string[], styles: Record<string, Style>,
 *   colours: string[], marks: Record<string, string>, tokens: string}} Looks */
/** @typedef {{looks: Looks, choose(patch: Patch): Promise<boolean>, say(text: string): void,
 *   link(source: Element, links: string[]): void}} Host What a part of the explorer may ask of the whole. */

/** @template {Element} E @param {E} element @param {Attributes} attributes @param {(Node | string)[]} children */
function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
}

/** @template {keyof HTMLElementTagNameMap} T @param {T} tag @param {Attributes} attributes
 *  @param {(Node | string)[]} children */
export const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);

/** @template {keyof SVGElementTagNameMap} T @param {T} tag @param {Attributes} attributes
 *  @param {(Node | string)[]} children */
export const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Handles these keys, and keeps them from the page around.
 *  @param {HTMLElement | SVGElement} element @param {Record<string, () => void>} actions */
export function onKeys(element, actions) {
  element.onkeydown = (event) => {
    if (!Object.hasOwn(actions, event.key) || event.shiftKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    event.stopPropagation();
    actions[event.key]();
  };
}

/** Leaves plain keys to the controls inside. JupyterLab would take the arrows to move between cells, and letters as
 *  commands. It still gets the keys that save, and that run or leave the cell. @param {HTMLElement} element */
export function keepKeys(element) {
  element.onkeydown = (event) => {
    const runs = event.key === "Enter" && (event.shiftKey || event.altKey);
    if (!(runs || event.ctrlKey || event.metaKey || event.key === "Escape")) event.stopPropagation();
  };
}
