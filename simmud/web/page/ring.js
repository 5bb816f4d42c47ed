// The peers on the circle of ids, and a lookup on its way.

/** @import { Frame, Point, Trace } from "./api.js" */
import { Sheet, colour, counted, distance, short } from "./canvas.js";
import { rootOf } from "./tree.js";

/** A hop is slowed to this many milliseconds, so that the eye can follow. */
const HOP_MS = 450;
/** The room outside the circle, for labels. */
const MARGIN = 40;
/** The least distance between two labels. */
const LABEL_ROOM = 28;

export class Ring extends Sheet {
  /** @type {Trace & {key: string, age: number} | null} */
  #lookup = null;
  /** @type {Point[]} */
  #labels = [];
  /** @type {Frame | null} */
  #drawn = null;

  /**
   * @param {string} key
   * @param {Trace} trace
   */
  follow(key, trace) {
    this.#lookup = { ...trace, key, age: 0 };
  }

  /**
   * @param {Frame} frame
   * @param {number} ms Since the last drawing.
   */
  draw(frame, ms) {
    const moving = this.#lookup && this.#lookup.age < this.#lookup.path.length * HOP_MS;
    if (frame === this.#drawn && !moving) return;
    this.#drawn = frame;
    const { peers, others, focus, tree, repair } = frame;
    this.clear();
    this.#labels = [];
    /** @type {Point} */
    const centre = [this.width / 2, this.height / 2];
    this.stroke(colour.line, { width: 2 }, () => this.circle(centre, this.#radius()));
    this.stroke(colour.seen, { alpha: 0.16 }, () => {
      for (const peer of focus.links) this.#chord(focus.id, peer, 1);
    });
    const [leaves, size] = [new Set(focus.leaves), peers.length > 300 ? 1.5 : 3];
    for (const { id, member } of [...others.map((id) => ({ id, member: false })), ...peers]) {
      this.dot(this.#at(id), size, leaves.has(id) ? colour.seen : colour.faint, !member);
      this.targets.push({ id, at: this.#at(id) });
    }
    this.#label(focus.id, short(focus.id), colour.focus);
    if (this.#lookup) {
      this.#lookup.age += ms;
      this.#path(this.#lookup);
    }
    const root = rootOf(tree);
    if (root) {
      this.dot(this.#at(root), 5, colour.root);
      this.#label(root, short(root), colour.root);
    }
    if (repair) this.cross(this.#at(repair.victim));
    this.beacon(this.#at(focus.id), 6, colour.focus);
    this.text(counted(peers.length + others.length, "peer"), [0, 8], colour.faint, "left");
  }

  /** @param {Trace & {key: string, age: number}} lookup */
  #path({ path, key, age }) {
    const spoke = () => this.line(this.#at(key, -12), this.#at(key, 12));
    this.stroke(colour.text, { width: 2 }, spoke);
    this.text("key", this.#at(key, -26), colour.text);
    path.forEach((peer, hop) => {
      const [next, share] = [path[hop + 1], Math.min(age / HOP_MS - hop, 1)];
      if (share < 0) return;
      this.dot(this.#at(peer), 4.5, colour.path);
      this.#label(peer, short(peer), colour.path);
      if (!next) return;
      let tip = this.#at(peer);
      this.stroke(colour.path, { width: 2.5 }, () => (tip = this.#chord(peer, next, share)));
      if (share < 1) this.beacon(tip, 3.5, colour.path);
    });
  }

  /**
   * Adds the first `share` of a curve between two ids to an outline, and returns its end.
   * @param {string} from
   * @param {string} to
   * @param {number} share
   * @returns {Point}
   */
  #chord(from, to, share) {
    const [a, b] = [this.#at(from), this.#at(to)];
    /** @type {(p: Point, q: Point, t: number) => Point} */
    const mix = (p, q, t) => [p[0] + (q[0] - p[0]) * t, p[1] + (q[1] - p[1]) * t];
    // Even a hop between neighbours bends far enough inwards to be seen.
    const pull = Math.min(0.12 + distance(a, b) / (2.5 * this.#radius()), 0.8);
    const bend = mix(mix(a, b, 0.5), [this.width / 2, this.height / 2], pull);
    const control = mix(a, bend, share);
    const tip = mix(control, mix(bend, b, share), share);
    this.pen.moveTo(...a);
    this.pen.quadraticCurveTo(...control, ...tip);
    return tip;
  }

  /**
   * @param {string} id
   * @param {string} text
   * @param {string} paint
   */
  #label(id, text, paint) {
    const at = this.#at(id, 26);
    if (this.#labels.some((other) => distance(at, other) < LABEL_ROOM)) return;
    this.#labels.push(at);
    this.text(text, at, paint);
  }

  #radius() {
    return Math.max(Math.min(this.width, this.height) / 2 - MARGIN, 1);
  }

  /**
   * Ids run clockwise from the top.
   * @param {string} id
   * @param {number} [outside] Pixels beyond the circle.
   * @returns {Point}
   */
  #at(id, outside = 0) {
    const angle = (parseInt(id.slice(0, 8), 16) / 2 ** 32) * 2 * Math.PI;
    const radius = this.#radius() + outside;
    return [this.width / 2 + radius * Math.sin(angle), this.height / 2 - radius * Math.cos(angle)];
  }
}
