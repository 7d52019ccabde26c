// The playground's page: two texts, and the explorer on what they give. The address always holds the texts.
import { explorer } from "../../viz/web/explorer.js";
import { editor } from "./editor.js";
import { fragmentOf, workIn } from "./link.js";

/** @import {Work} from "./link.js" */
/** @typedef {{page: import("../../viz/web/explorer.js").Page, notes: string[], check_is: string,
 *   file: BlobPart, error?: string, pane?: string, line?: number, is_lost?: boolean}} Answer As in playground.py. */

const PAUSE = 600; // milliseconds without typing, before a run
const PATIENCE = 3000; // milliseconds that a run waits for an earlier one, before that is stopped
const EVERY_CHECK = ["quick", "slow"];
const DRAFT = `tilefuse-playground ${location.pathname.replace("index.html", "")}`; // sites may share a host

const settings = await (await fetch("settings.json", { cache: "no-cache" })).json();
/** @param {string} id */
const part = (id) => /** @type {HTMLInputElement & HTMLTextAreaElement} */ (document.getElementById(id));
const editors = { program: editor(part("program"), settings.tokens), script: editor(part("script"), settings.tokens) };
let view = "tiles";
let isOwn = true; // and not from a link, whose edits must leave the draft alone

/** @type {Worker | null} */
let worker = null;
/** @type {Set<(answer: Answer) => void>} of the requests that are not answered yet */
const waiting = new Set();
let [latest, pause, hasStarted, isChecking] = [0, 0, false, false]; // an answer for any run but the latest is dropped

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

const { show, wait } = explorer(part("explorer"), {
  looks: settings.looks,
  showsVerdict: true,
  async turn(choice) {
    if (part("explorer").inert) return; // a click that waited while the texts changed, or Python was stopped
    [view, part("link").hidden] = [String(choice.view), true];
    void remember();
    const [own, { page }] = [latest, await unlessFailed(ask("turn", choice))];
    if (own === latest) show(page);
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
  [part("explorer").inert, part("link").hidden, part("notes").textContent, isChecking] = [true, true, "", false];
  return ++latest;
}

/** @param {string[]} checks the kinds to make. A slow one holds up the explorer, so it waits to be asked for. */
async function run(checks = ["quick"]) {
  const [own, { program, script, force }, earlier] = [outdate(), work(), [...waiting]];
  if (hasStarted) {
    const isHeldUp = () => own === latest && earlier.some((each) => waiting.has(each));
    setTimeout(() => isHeldUp() && (stop(), run(checks)), PATIENCE);
  }
  report({}, hasStarted ? "Running…" : "Starting Python…");
  let answer = await ask("apply", program, script, force, view);
  if (own !== latest) return;
  if (!answer.error) {
    [part("explorer").hidden, part("explorer").inert] = [false, false];
    part("notes").textContent = answer.notes.join("\n\n");
    show(answer.page);
    void wait(Promise.resolve()); // clears the explorer's own last error
  }
  if (answer.error || answer.check_is === "needless") return report(answer, "");
  if (!checks.includes(answer.check_is)) return report({}, "Not checked, as that takes long. Run checks it.");
  report({}, "Not checked yet…");
  isChecking = true;
  answer = await ask("check", view);
  if (own !== latest) return;
  isChecking = false;
  if (!answer.error) show(answer.page);
  report(answer, "");
}

/** Puts the texts in the address, so that a reload keeps them. If they are too long, the draft does that. */
async function remember() {
  const own = latest;
  const fragment = await fragmentOf(work()).catch(() => location.pathname);
  if (own === latest) history.replaceState({ isOwn }, "", fragment);
}

function edited() {
  outdate();
  pause = setTimeout(run, PAUSE);
  void remember();
  if (isOwn) localStorage.setItem(DRAFT, JSON.stringify(work()));
}

async function open() {
  outdate();
  isOwn = !location.hash || history.state?.isOwn;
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
      () => {
        part("share").textContent = "Copied";
        setTimeout(() => (part("share").textContent = "Copy link"), 2000);
      },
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
  void run(EVERY_CHECK);
};
part("run").onclick = () => run(EVERY_CHECK);
part("stop").onclick = () => {
  stop();
  if (isChecking) void run([]); // the pictures are still worth having
};
[part("share").onclick, onhashchange] = [share, open];
await open();
