// What the drawings share.

/** @import { Point } from "./api.js" */

/** A click this many pixels from a peer still picks it. */
const REACH = 14;
/** What glides covers two thirds of its way in this many milliseconds. */
const GLIDE_MS = 130;

const style = getComputedStyle(document.documentElement);
/** @param {string} name */
const read = (name) => style.getPropertyValue(`--${name}`);

export const colour = {
  panel: read("panel"),
  page: read("page"),
  line: read("line"),
  faint: read("faint"),
  text: read("text"),
  focus: read("focus"),
  seen: read("seen"),
  path: read("path"),
  root: read("root"),
  dead: read("dead"),
};

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} type
 * @returns {T}
 */
export function element(id, type) {
  const found = document.getElementById(id);
  if (found instanceof type) return found;
  throw new Error(`the page has no #${id}`);
}

/** @param {string} id */
export const short = (id) => id.slice(0, 4);

/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

/** @type {(a: Point, b: Point) => number} */
export const distance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);

/** @type {(from: Point, to: Point, ms: number) => Point} */
export function glide(from, to, ms) {
  const share = 1 - Math.exp(-ms / GLIDE_MS);
  return [from[0] + (to[0] - from[0]) * share, from[1] + (to[1] - from[1]) * share];
}

/** A canvas that is drawn on in CSS pixels. */
export class Sheet {
  width = 0;
  height = 0;
  /** Where peers were last drawn. @type {{id: string, at: Point}[]} */
  targets = [];

  /**
   * @param {string} id
   * @param {(peer: string) => void} [pick] Takes the peer that is clicked.
   */
  constructor(id, pick) {
    this.canvas = element(id, HTMLCanvasElement);
    const pen = this.canvas.getContext("2d", { alpha: false });
    if (!pen) throw new Error("this browser cannot draw");
    this.pen = pen;
    new ResizeObserver(() => {
      [this.width, this.height] = [this.canvas.clientWidth, this.canvas.clientHeight];
    }).observe(this.canvas);
    this.canvas.addEventListener("click", (event) => {
      const peer = this.#under(event);
      if (peer) pick?.(peer);
    });
    this.canvas.addEventListener("mousemove", (event) => {
      this.canvas.title = this.#under(event) ?? "";
      this.canvas.style.cursor = this.canvas.title ? "pointer" : "";
    });
  }

  /** @param {MouseEvent} event */
  #under(event) {
    let [nearest, least] = [/** @type {string | null} */ (null), REACH];
    for (const { id, at } of this.targets) {
      const away = distance(at, [event.offsetX, event.offsetY]);
      if (away < least) [nearest, least] = [id, away];
    }
    return nearest;
  }

  clear() {
    const { canvas, pen, width, height } = this;
    const [x, y] = [Math.round(width * devicePixelRatio), Math.round(height * devicePixelRatio)];
    if (canvas.width !== x || canvas.height !== y) [canvas.width, canvas.height] = [x, y];
    pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    pen.font = "11px system-ui, sans-serif";
    pen.textBaseline = "middle";
    pen.lineJoin = "round";
    this.fill(colour.panel, 1, () => pen.rect(0, 0, width + 1, height + 1));
    this.targets = [];
  }

  /**
   * @param {string} paint
   * @param {number} alpha
   * @param {() => void} outline
   */
  fill(paint, alpha, outline) {
    Object.assign(this.pen, { fillStyle: paint, globalAlpha: alpha }).beginPath();
    outline();
    this.pen.fill();
  }

  /**
   * @param {string} paint
   * @param {{alpha?: number, width?: number, dashed?: boolean}} look
   * @param {() => void} outline
   */
  stroke(paint, { alpha = 1, width = 1, dashed = false }, outline) {
    const { pen } = this;
    Object.assign(pen, { strokeStyle: paint, globalAlpha: alpha, lineWidth: width }).beginPath();
    pen.setLineDash(dashed ? [4, 4] : []);
    outline();
    pen.stroke();
  }

  /**
   * Adds a circle to an outline.
   * @param {Point} centre
   * @param {number} radius
   */
  circle([x, y], radius) {
    this.pen.moveTo(x + radius, y);
    this.pen.arc(x, y, Math.max(radius, 0), 0, 2 * Math.PI);
  }

  /**
   * Adds a straight line to an outline.
   * @param {Point} from
   * @param {Point} to
   */
  line(from, to) {
    this.pen.moveTo(...from);
    this.pen.lineTo(...to);
  }

  /**
   * @param {Point} at
   * @param {number} radius
   * @param {string} paint
   * @param {boolean} [hollow]
   */
  dot(at, radius, paint, hollow = false) {
    this.fill(hollow ? colour.panel : paint, 1, () => this.circle(at, radius));
    if (hollow) this.stroke(paint, { width: 1.5 }, () => this.circle(at, radius));
  }

  /**
   * A dot that stands out.
   * @param {Point} at
   * @param {number} radius
   * @param {string} paint
   */
  beacon(at, radius, paint) {
    this.fill(paint, 0.2, () => this.circle(at, radius + 5));
    this.dot(at, radius, paint);
  }

  /** @param {Point} at */
  cross([x, y]) {
    this.stroke(colour.dead, { width: 2.5 }, () => {
      this.line([x - 6, y - 6], [x + 6, y + 6]);
      this.line([x - 6, y + 6], [x + 6, y - 6]);
    });
  }

  /**
   * @param {string} text
   * @param {Point} at
   * @param {string} [paint]
   * @param {CanvasTextAlign} [align]
   */
  text(text, at, paint = colour.faint, align = "center") {
    Object.assign(this.pen, { fillStyle: paint, globalAlpha: 1, textAlign: align });
    this.pen.fillText(text, ...at);
  }

  /** @param {string} text Why there is nothing to draw. */
  excuse(text) {
    this.text(text, [this.width / 2, this.height / 2]);
  }
}
