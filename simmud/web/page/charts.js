// Running charts.

/** @import { Point, Sample } from "./api.js" */
import { Sheet, colour, element } from "./canvas.js";

/** The samples that are kept, at one a second, and the fewest that fill the width. */
const [MOST, FEWEST] = [120, 30];
/** The room for the scales, to the left and below. */
const [LEFT, BELOW] = [34, 18];

/** @typedef {[field: string, label: string, paint: keyof typeof colour]} Series */

/** @param {number} value */
const figure = (value) => value.toFixed(value >= 20 ? 0 : 1);

/**
 * The next of 1, 2, 4, 6 and 10 times a power of ten, whose halves are round too.
 * @param {number} value
 */
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * ([1, 2, 4, 6].find((step) => step * unit >= value) ?? 10);
}

class Chart extends Sheet {
  /**
   * @param {string} id
   * @param {Series[]} series
   */
  constructor(id, series) {
    super(id);
    this.series = series.map(([field, label, paint]) => {
      const item = Object.assign(document.createElement("li"), { className: paint, hidden: true });
      element(`${id}-legend`, HTMLElement).append(item);
      return { field, label, paint: colour[paint], item };
    });
  }

  /** @param {Sample[]} samples */
  draw(samples) {
    this.clear();
    const values = samples.flatMap((sample) => this.series.map(({ field }) => sample[field] ?? 0));
    const [top, span] = [roundUp(Math.max(...values, 1)), Math.max(samples.length, FEWEST)];
    const [floor, right] = [this.height - BELOW, this.width - 4];
    /** @param {number} value */
    const y = (value) => floor - (value / top) * (floor - 8);
    for (const value of [0, top / 2, top]) {
      this.stroke(colour.line, {}, () => this.line([LEFT, y(value)], [right, y(value)]));
      this.text(value < 1000 ? String(value) : `${value / 1000}k`, [LEFT - 6, y(value)], colour.faint, "right");
    }
    this.text(`${span} s ago`, [LEFT, this.height - 6], colour.faint, "left");
    this.text("now", [right, this.height - 6], colour.faint, "right");

    for (const { field, label, paint, item } of this.series) {
      /** @type {Point[]} */
      const points = [];
      samples.forEach((sample, index) => {
        const [value, age] = [sample[field], samples.length - 1 - index];
        if (typeof value !== "number") return;
        points.push([right - (age / (span - 1)) * (right - LEFT), y(value)]);
        item.textContent = `${label} ${figure(value)}`;
      });
      const [first, last] = [points[0], points.at(-1)];
      item.hidden = !first;
      if (!first || !last) continue;
      const outline = () => points.forEach((point) => this.pen.lineTo(...point));
      this.fill(paint, 0.07, () => {
        outline();
        this.pen.lineTo(last[0], floor);
        this.pen.lineTo(first[0], floor);
      });
      this.stroke(paint, { width: 1.8 }, outline);
      this.dot(last, 2.5, paint);
    }
  }
}

export class Charts {
  /** @type {Sample[]} */
  #samples = [];
  /** The last sample and the size for which they were drawn. */
  #drawn = "";
  #charts = [
    new Chart("hops", [
      ["lookup_hops", "lookups", "path"],
      ["update_hops", "updates", "seen"],
    ]),
    new Chart("latency", [
      ["p99_ms", "p99", "root"],
      ["p50_ms", "median", "seen"],
      ["round_trip_ms", "round trip", "path"],
    ]),
    new Chart("rates", [
      ["messages", "messages", "path"],
      ["updates", "updates", "seen"],
      ["upkeep", "upkeep", "root"],
    ]),
  ];

  get last() {
    return this.#samples.at(-1)?.number ?? 0;
  }

  /** @param {Sample[]} samples */
  add(samples) {
    this.#samples = [...this.#samples, ...samples].slice(-MOST);
  }

  forget() {
    this.#samples = [];
  }

  draw() {
    const state = [this.last, ...this.#charts.map(({ width }) => width)].join();
    if (state === this.#drawn) return;
    this.#drawn = state;
    for (const chart of this.#charts) chart.draw(this.#samples);
  }
}
