// The explorer as a widget, which asks its kernel for each page. widget.py answers.
import { keepKeys } from "./dom.js";
import { explorer } from "./explorer.js";

/** @typedef {{id: number, error: string}} Reply */
/** @typedef {(reply: Reply, files: DataView<ArrayBuffer>[]) => void} Listener */
/** @typedef {{comm_live?: boolean, comm?: {jsServicesComm?: {isDisposed: boolean}}}} Connection */
/** @typedef {{get(name: "page" | "own_id"): string, get(name: "looks"): import("./dom.js").Looks,
 *   get(name: "shows_verdict"): boolean, send(request: object): void,
 *   on(event: string, then: Listener): void, off(event: string, then: Listener): void,
 *   widget_manager?: {get_model(id: string): Promise<Connection>}}} Model */

const GONE = "The kernel that drew this picture is gone. Run the cell again.";
const LOOK_EVERY = 500; // milliseconds, while a reply is due

/** Throws after a restart or a shutdown, and for a widget that came from a notebook's saved state.
 *  @param {Model} model */
async function expectKernel(model) {
  const own = await model.widget_manager?.get_model(model.get("own_id")).catch(() => undefined);
  if (own?.comm_live === false || own?.comm?.jsServicesComm?.isDisposed) throw new Error(GONE);
}

/** A busy kernel answers late, so no time limit would do. @param {Model} model @param {object} request */
async function ask(model, request) {
  await expectKernel(model);
  const id = Math.random();
  /** @type {Listener} */
  let listen = () => {};
  let watch = 0;
  /** @type {Promise<DataView<ArrayBuffer>>} */
  const answer = new Promise((resolve, reject) => {
    listen = (reply, files) =>
      reply.id === id && (reply.error ? reject(new Error(`Sorry: ${reply.error}.`)) : resolve(files[0]));
    model.on("msg:custom", listen);
    watch = setInterval(() => expectKernel(model).catch(reject), LOOK_EVERY);
    try {
      model.send({ id, ...request });
    } catch {
      reject(new Error(GONE));
    }
  });
  return answer.finally(() => {
    clearInterval(watch);
    model.off("msg:custom", listen);
  });
}

/** @param {{model: Model, el: HTMLElement}} widget */
function render({ model, el }) {
  let shown = "";
  const refresh = () => shown !== model.get("page") && show(JSON.parse((shown = model.get("page"))));
  const { show, wait } = explorer(el, {
    looks: model.get("looks"),
    showsVerdict: model.get("shows_verdict"),
    turn: (choice) => ask(model, { choice }).then(() => void refresh()),
    save: (choice, save, theme) => ask(model, { choice, save, theme }),
  });
  refresh();
  model.on("change:page", refresh);

  // A cell's sliders stand above the explorer, and would go on moving in silence without a kernel.
  new ResizeObserver(() => {
    const sliders = el.closest(".tf-with-sliders")?.firstElementChild;
    if (!(sliders instanceof HTMLElement)) return;
    keepKeys(sliders);
    sliders.onpointerdown = sliders.onkeyup = () => expectKernel(model).catch((error) => wait(Promise.reject(error)));
  }).observe(el);
  return () => model.off("change:page", refresh);
}

export default { render };
