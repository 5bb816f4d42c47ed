// The page's words. Peers choose some of them, so all are set as text.

/** @import { Frame } from "./api.js" */
import { counted, element, short } from "./canvas.js";
import { rootOf } from "./tree.js";
import { avatarOf, regionOf } from "./world.js";

/**
 * @param {string} id
 * @param {string} text
 * @param {"good" | "bad" | ""} [mood]
 */
export function say(id, text, mood = "") {
  const target = element(id, HTMLElement);
  if (target.textContent !== text) target.textContent = text;
  if (target.dataset.mood !== mood) target.dataset.mood = mood;
}

/**
 * Leaves a list alone unless it has changed, since a person may have it open.
 * @param {HTMLSelectElement | HTMLDataListElement} list
 * @param {string[]} values
 * @param {(value: string) => string} label
 */
function offer(list, values, label) {
  const same = values.every((value, index) => list.options[index]?.value === value);
  if (same && list.options.length === values.length) return;
  list.replaceChildren(...values.map((value) => new Option(label(value), value)));
}

/**
 * @param {Frame} frame
 * @param {boolean} steered
 */
function describePlayer(frame, steered) {
  const avatar = avatarOf(frame);
  if (!avatar || !frame.map) return "";
  const region = regionOf(frame.map, avatar.at);
  const where = avatar.at.map(Math.round).join(", ") + (region === null ? "" : ` in region-${region}`);
  const who = steered ? "You are" : `${short(avatar.peer)} is`;
  return `${who} at ${where}, with ${counted(frame.focus.seen.length, "other")} in view`;
}

/** @param {Frame} frame */
function describeTree({ tree, whole }) {
  const root = rootOf(tree);
  if (!tree || tree.places.length === 0) return "";
  const members = counted(tree.places.filter(({ member }) => member).length, "member");
  const state = whole === null ? " here" : whole ? ", whole" : ", being repaired";
  return `${tree.group}: ${root ? `root ${short(root)}` : "no root"}, ${members}${state}`;
}

/**
 * @param {Frame} frame
 * @param {boolean} steered
 */
export function label(frame, steered) {
  const { tree, whole, peers } = frame;
  say("summary", `${frame.command} · ${frame.name} · ${counted(peers.length, "peer")}`);
  say("phase", frame.phase);
  say("position", describePlayer(frame, steered));
  say("health", describeTree(frame), whole === false ? "bad" : "");
  const objects = (tree?.objects ?? []).map(({ name, version }) => `${name} v${version}`);
  say("objects", objects.length > 0 ? `Objects: ${objects.join(", ")}` : "");

  const focus = element("focus", HTMLSelectElement);
  offer(focus, peers.map(({ id }) => id).sort(), short);
  if (focus.value !== frame.focus.id && document.activeElement !== focus) focus.value = frame.focus.id;
  offer(element("groups", HTMLDataListElement), frame.groups, String);
  element("keys", HTMLElement).hidden = !frame.can_steer;
  element("cells", HTMLElement).hidden = frame.cells.length === 0;
  element("kill", HTMLElement).hidden = !frame.can_kill;
  const killRoot = element("kill-root", HTMLButtonElement);
  killRoot.hidden = !frame.can_kill;
  killRoot.disabled = !peers.some(({ id }) => id === rootOf(tree));
}

/** @param {Frame} frame */
export function tellRepair({ repair }) {
  if (!repair) return say("notice", "");
  const [killed, time] = [`Killed ${short(repair.victim)}`, `${repair.seconds.toFixed(1)} s`];
  if (repair.done) say("notice", `${killed}: all leaf sets and trees repaired in ${time}`, "good");
  else say("notice", `${killed}: repairing, ${time}`, "bad");
}
