// The playground's page: two texts, and the explorer on what they give. The address always holds the texts.
import { explorer } from "../../viz/web/explorer.js";
import { editor } from "./editor.js";
import { fragmentOf, workIn } from "./link.js";

/** @import {Work} from "./link.js" */
/** @typedef {{page: import("../../viz/web/explorer.js").Page, notes: string[], is_transformed: boolean,
 *   file: BlobPart, error?: string, pane?: string, line?: number, is_lost?: boolean}} Answer As in playground.py. */

const PAUSE = 600; // milliseconds without typing, before a run
const PATIENCE = 3000; // milliseconds that a run waits for an earlier one, before that is stopped
const DRAFT = `tilefuse-playground ${location.pathname.replace("index.html", "")}`; // sites may share a host

const settings = await (await fetch("settings.json", { cache: "no-cache" })).json();
/** @param {string} id */
const part = (id) => /** @type {HTMLInputElement & HTMLTextAreaElement} */ (document.getElementById(id));
const editors = { program: editor(part("program"), settings.tokens), script: editor(part("script"), settings.tokens) };
let view = "tiles";

/** @type {Worker | null} */
let worker = null;
/** @type {Set<(answer: Answer) => void>} of the requests that are not answered yet */
const waiting = new Set();
let [latest, pause, hasStarted] = [0, 0, false]; // an answer for any run but the latest is dropped

/** @param {string} name @param {unknown[]} values @returns {Promise<Answer>} */
function ask(name, ...values) {
  const { port1, port2 } = new MessageChannel();
  worker ??= new Worker("worker.js", { type: "module" });
  worker.postMessage({ pyodide: new URL(settings.pyodide, location.href).href, request: [name, values] }, [port2]);
  return new Promise((resolve) => {
    waiting.add(resolve);
    part("stop").disabled = false;
    port1.onmessage = ({ data }) => {
      waiting.delete(resolve);
      [part("stop").disabled, hasStarted] = [!waiting.size, true];
      resolve(data);
      if (data.is_lost) stop();
    };
  });
}

function stop() {
  worker?.terminate();
  [worker, hasStarted, part("stop").disabled, part("explorer").inert] = [null, false, true, true];
  for (const resolve of waiting) resolve(/** @type {Answer} */ ({ error: "Stopped. Run starts again." }));
  waiting.clear();
}

/** @param {Promise<Answer>} asked */
async function unlessFailed(asked) {
  const answer = await asked;
  if (answer.error) throw new Error(answer.error);
  return answer;
}

const { show } = explorer(part("explorer"), {
  looks: settings.looks,
  showsVerdict: true,
  async turn(choice) {
    view = String(choice.view);
    void remember();
    show((await unlessFailed(ask("turn", choice))).page);
  },
  save: async (...how) => (await unlessFailed(ask("save", ...how))).file,
});

/** @returns {Work} */
const work = () => ({ program: editors.program.text, script: editors.script.text, force: part("force").checked, view });

/** @param {Partial<Answer>} answer @param {string} state */
function report({ error, pane, line }, state) {
  [part("error").textContent, part("state").textContent] = [error ?? "", state];
  for (const [name, each] of Object.entries(editors)) each.mark(name === pane ? (line ?? 0) : 0);
}

/** What is shown no longer speaks for the texts. */
function outdate() {
  clearTimeout(pause);
  [part("explorer").inert, part("link").hidden, part("notes").textContent] = [true, true, ""];
  return ++latest;
}

async function run() {
  const [own, { program, script, force }, earlier] = [outdate(), work(), [...waiting]];
  if (hasStarted) {
    const isHeldUp = () => own === latest && earlier.some((each) => waiting.has(each));
    setTimeout(() => isHeldUp() && (stop(), run()), PATIENCE);
  }
  report({}, hasStarted ? "Running…" : "Starting Python…");
  let answer = await ask("apply", program, script, force, view);
  if (own !== latest) return;
  if (!answer.error) {
    [part("explorer").hidden, part("explorer").inert] = [false, false];
    part("notes").textContent = answer.notes.join("\n\n");
    show(answer.page);
  }
  if (!answer.error && answer.is_transformed) {
    report({}, "Not checked yet…");
    answer = await ask("check", view);
    if (own !== latest) return;
    if (!answer.error) show(answer.page);
  }
  report(answer, "");
}

/** Puts the texts in the address, so that a reload keeps them. If they are too long, the draft does that. */
async function remember() {
  const own = latest;
  const fragment = await fragmentOf(work()).catch(() => location.pathname);
  if (own === latest) history.replaceState(null, "", fragment);
}

function edited() {
  outdate();
  pause = setTimeout(run, PAUSE);
  void remember();
  localStorage.setItem(DRAFT, JSON.stringify(work()));
}

async function open() {
  outdate();
  try {
    /** @type {Work} */
    const opened = location.hash ? await workIn(location.hash) : { ...settings.example, ...draft() };
    [editors.program.text, editors.script.text, part("force").checked] = [opened.program, opened.script, opened.force];
    view = settings.looks.views.includes(opened.view) ? opened.view : "tiles";
    await run();
  } catch (error) {
    report({ error: /** @type {Error} */ (error).message }, "");
  }
}

function draft() {
  try {
    return JSON.parse(localStorage.getItem(DRAFT) ?? "{}");
  } catch {
    return {}; // the browser forbids storage
  }
}

async function share() {
  try {
    const link = new URL(await fragmentOf(work()), location.href).href;
    Object.assign(part("link"), { value: link, hidden: false }).select();
    await navigator.clipboard?.writeText(link).then(
      () => (part("state").textContent = "The link is copied."),
      () => {}, // it is selected, for the user to copy
    );
  } catch (error) {
    part("error").textContent = /** @type {Error} */ (error).message;
  }
}

part("texts").oninput = part("force").onchange = edited;
part("texts").onkeydown = (event) => {
  if (event.key !== "Enter" || !(event.shiftKey || event.ctrlKey || event.metaKey)) return;
  event.preventDefault();
  void run();
};
[part("run").onclick, part("stop").onclick, part("share").onclick, onhashchange] = [run, stop, share, open];
await open();
