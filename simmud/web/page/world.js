// The world from above: regions, cells, players, and what one of them sees.

/** @import { Frame, Ground, Point } from "./api.js" */
import { Sheet, colour, distance, glide } from "./canvas.js";

/** A longer step, in metres, is a teleport. */
const LONGEST_GLIDE = 40;
/** Regions are not drawn if they are smaller than this many pixels, nor named below the second. */
const [LEAST_REGION, LEAST_NAMED] = [6, 60];

/**
 * The region of a point, where regions are numbered.
 * @param {Ground} map
 * @param {Point} point
 */
export function regionOf({ bounds: [, high], side, regions }, [x, y]) {
  if (!side || !regions) return null;
  // A player may stand on the far edge of the last region.
  const [column, row] = [Math.floor(Math.max(x - 0.01, 0) / side), Math.floor(Math.max(y - 0.01, 0) / side)];
  return row * Math.round(high[0] / side) + column;
}

/** @param {Frame} frame */
export const avatarOf = ({ figures, focus }) => figures.find(({ peer }) => peer === focus.id);

export class World extends Sheet {
  /** Where each figure was last drawn, in metres. @type {Map<string, Point>} */
  #drawn = new Map();
  #scale = 1;
  /** The pixel of the world's origin. @type {Point} */
  #origin = [0, 0];

  /**
   * @param {Frame} frame
   * @param {number} ms Since the last drawing.
   */
  draw(frame, ms) {
    this.clear();
    const map = frame.map ?? around(frame.cells);
    if (!map) return this.excuse("No player of this process has a position.");
    const avatar = avatarOf(frame);
    this.#fit(map);
    this.#regions(map, avatar && !map.sight ? regionOf(map, avatar.at) : null);
    this.#cells(map, frame.cells);

    const before = this.#drawn;
    this.#drawn = new Map();
    /** @type {Point | undefined} */
    let own;
    for (const figure of frame.figures) {
      const name = `${figure.peer}.${figure.slot}`;
      const last = before.get(name) ?? figure.at;
      const at = distance(last, figure.at) < LONGEST_GLIDE ? glide(last, figure.at, ms) : figure.at;
      this.#drawn.set(name, at);
      this.targets.push({ id: figure.peer, at: this.#pixel(at) });
      if (figure === avatar) own = this.#pixel(at);
    }
    const radius = this.targets.length > 400 ? 1.6 : 3;
    this.fill(colour.faint, 1, () => this.targets.forEach(({ at }) => this.circle(at, radius)));
    if (own) this.#interest(own, map.sight, frame.focus.seen, radius);
  }

  /**
   * @param {Point} own
   * @param {number | null} sight
   * @param {Point[]} seen
   * @param {number} radius
   */
  #interest(own, sight, seen, radius) {
    if (sight) {
      const outline = () => this.circle(own, sight * this.#scale);
      this.fill(colour.focus, 0.07, outline);
      this.stroke(colour.focus, { alpha: 0.6, dashed: true }, outline);
    }
    const others = seen.map((at) => this.#pixel(at));
    this.stroke(colour.seen, { alpha: 0.3 }, () => others.forEach((at) => this.line(own, at)));
    this.fill(colour.seen, 1, () => others.forEach((at) => this.circle(at, radius + 1)));
    this.beacon(own, 6, colour.focus);
  }

  /**
   * @param {Ground} map
   * @param {number | null} own
   */
  #regions({ bounds: [low, high], side, regions }, own) {
    const { pen } = this;
    if (!regions || !side || side * this.#scale < LEAST_REGION) {
      const [[left, top], [right, bottom]] = [this.#pixel(low), this.#pixel(high)];
      const outline = () => pen.rect(left, top, right - left, bottom - top);
      this.fill(colour.page, 1, outline);
      this.stroke(colour.line, {}, outline);
    }
    if (!side || side * this.#scale < LEAST_REGION) return;
    const columns = Math.max(Math.ceil((high[0] - low[0]) / side), 1);
    const count = regions ?? columns * Math.ceil((high[1] - low[1]) / side);
    for (let region = 0; region < count; region++) {
      /** @type {Point} */
      const corner = [low[0] + (region % columns) * side, low[1] + Math.floor(region / columns) * side];
      const outline = () => this.#square(corner, side, 1.5);
      if (regions) this.fill(colour.page, 1, outline);
      if (region === own) this.fill(colour.focus, 0.07, outline);
      this.stroke(region === own ? colour.focus : colour.line, { alpha: 0.7 }, outline);
      const [x, y] = this.#pixel(corner);
      if (regions && side * this.#scale >= LEAST_NAMED) {
        this.text(`region-${region}`, [x + 8, y + 13], region === own ? colour.focus : colour.faint, "left");
      }
    }
  }

  /**
   * The octree knows nothing of the world's bounds, so its cells are cut off there.
   * @param {Ground} map
   * @param {Frame["cells"]} cells
   */
  #cells({ bounds: [low, high] }, cells) {
    const [[left, top], [right, bottom]] = [this.#pixel(low), this.#pixel(high)];
    this.pen.save();
    this.pen.beginPath();
    this.pen.rect(left - 1, top - 1, right - left + 2, bottom - top + 2);
    this.pen.clip();
    this.stroke(colour.path, { alpha: 0.4 }, () => {
      for (const { at, side } of cells) this.#square(at, side);
    });
    this.pen.restore();
  }

  /** @param {Ground} map */
  #fit({ bounds: [low, high] }) {
    const [wide, tall] = [Math.max(high[0] - low[0], 1), Math.max(high[1] - low[1], 1)];
    this.#scale = Math.max(Math.min((this.width - 8) / wide, (this.height - 8) / tall), 0);
    this.#origin = [
      (this.width - (low[0] + high[0]) * this.#scale) / 2,
      (this.height - (low[1] + high[1]) * this.#scale) / 2,
    ];
  }

  /**
   * @param {Point} metres
   * @returns {Point}
   */
  #pixel([x, y]) {
    return [this.#origin[0] + x * this.#scale, this.#origin[1] + y * this.#scale];
  }

  /**
   * @param {Point} corner
   * @param {number} side
   * @param {number} [inset] In pixels.
   */
  #square(corner, side, inset = 0) {
    const [[x, y], length] = [this.#pixel(corner), side * this.#scale - 2 * inset];
    this.pen.rect(x + inset, y + inset, length, length);
  }
}

/**
 * The ground of a peer that has no player, but may be the root of cells.
 * @param {Frame["cells"]} cells
 * @returns {Ground | null}
 */
function around(cells) {
  if (cells.length === 0) return null;
  /** @param {0 | 1} axis */
  const edges = (axis) => cells.flatMap(({ at, side }) => [at[axis], at[axis] + side]);
  /** @type {(pick: typeof Math.min) => Point} */
  const corner = (pick) => [pick(...edges(0)), pick(...edges(1))];
  return { bounds: [corner(Math.min), corner(Math.max)], side: null, regions: null, sight: null };
}
