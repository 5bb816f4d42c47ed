// Asks the process for frames, draws the latest, and passes on what a person does.

/** @import { Frame } from "./api.js" */
import * as api from "./api.js";
import { counted, element, short } from "./canvas.js";
import { Charts } from "./charts.js";
import { label, say, tellRepair } from "./labels.js";
import { Ring } from "./ring.js";
import { Steering } from "./steering.js";
import { Tree, rootOf } from "./tree.js";
import { World } from "./world.js";

/** The least time between two frames. A run answers every 100 ms, and this stays in step with it. */
const FRAME_MS = 80;
const RETRY_MS = 2000;
const LOOKUP_MS = 4000;
/** How long a complaint stays. */
const COMPLAINT_MS = 4000;

/** @type {Frame | null} */
let frame = null;
/** @type {string | null} */
let focus = null;
let answering = false;
let complainedAt = -Infinity;
let lookupTimer = 0;

const group = element("group", HTMLInputElement);
const chooser = element("focus", HTMLSelectElement);
const ring = new Ring("ring", pick);
const panes = [new World("world", pick), ring, new Tree("tree", pick)];
const charts = new Charts();
const steering = new Steering(complain);

/** @param {unknown} error */
function complain(error) {
  // A process that is gone is noticed by the next frame.
  if (!(error instanceof api.Refusal)) return;
  complainedAt = performance.now();
  say("notice", error.message, "bad");
}

/** @param {string} peer */
function pick(peer) {
  if (!frame?.peers.some(({ id }) => id === peer)) return;
  focus = peer;
  void lookUp();
}

async function lookUp() {
  clearTimeout(lookupTimer);
  lookupTimer = setTimeout(lookUp, LOOKUP_MS);
  if (!focus || !answering || document.hidden) return;
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  const key = Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
  try {
    const trace = await api.trace(focus, key);
    ring.follow(key, trace);
    const cost = `${counted(trace.path.length - 1, "hop")}, ${trace.ms.toFixed(1)} ms`;
    say("path", `Key ${short(key)}: ${trace.path.map(short).join(" → ")} (${cost})`);
  } catch (error) {
    if (error instanceof api.Refusal) say("path", error.message, "bad");
  }
}

/** @param {string | null} peer */
function kill(peer) {
  if (peer) api.kill(peer).catch(complain);
}

/** @param {Frame} latest */
function show(latest) {
  frame = latest;
  // A person may have picked another since it was asked for.
  if (!frame.peers.some(({ id }) => id === focus)) focus = frame.focus.id;
  charts.add(frame.samples);
  steering.offer(frame.can_steer ? focus : null);
  label(frame, steering.held);
  if (performance.now() > complainedAt + COMPLAINT_MS) tellRepair(frame);
  if (!answering) {
    answering = true;
    document.body.classList.remove("stopped");
    void lookUp();
  }
}

/** @param {unknown} error */
function fail(error) {
  if (error instanceof api.Refusal) return say("phase", error.message);
  answering = false;
  // Whatever answers next may be another run, whose samples count from 1.
  charts.forget();
  steering.offer(null);
  document.body.classList.add("stopped");
  say("phase", "no answer: the run may have ended", "bad");
}

async function poll() {
  const began = performance.now();
  const interest = { focus, group: group.value || null, after: charts.last };
  if (!document.hidden) await api.frame(interest).then(show, fail);
  const stopped = document.body.classList.contains("stopped");
  setTimeout(poll, began + (stopped ? RETRY_MS : FRAME_MS) - performance.now());
}

/** @param {number} before When the page was last drawn. */
function animate(before) {
  requestAnimationFrame((now) => {
    animate(now);
    if (!frame || !answering) return;
    for (const pane of panes) pane.draw(frame, Math.max(now - before, 0));
    charts.draw();
  });
}

chooser.addEventListener("change", () => {
  pick(chooser.value);
  // The arrow keys are for steering.
  chooser.blur();
});
group.addEventListener("change", () => group.blur());
element("lookup", HTMLElement).addEventListener("click", lookUp);
element("kill", HTMLElement).addEventListener("click", () => kill(focus));
element("kill-root", HTMLElement).addEventListener("click", () => {
  // The view stays with this group, wherever the focus goes.
  group.value = frame?.tree?.group ?? "";
  kill(rootOf(frame?.tree ?? null));
});
animate(performance.now());
void poll();
