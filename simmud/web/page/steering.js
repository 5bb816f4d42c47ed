// Steering with the keys.

/** @import { Point } from "./api.js" */
import { steer } from "./api.js";

/** The process hands the avatar back to its bot after 2 s without a word. */
const RENEW_MS = 500;

/** By position on the keyboard. @type {Record<string, Point>} */
const KEYS = {
  ArrowLeft: [-1, 0],
  ArrowRight: [1, 0],
  ArrowUp: [0, -1],
  ArrowDown: [0, 1],
  KeyA: [-1, 0],
  KeyD: [1, 0],
  KeyW: [0, -1],
  KeyS: [0, 1],
};

export class Steering {
  /** Whether a person has taken over from the bot. */
  held = false;
  /** @type {string | null} */
  #peer = null;
  /** @type {Set<string>} */
  #down = new Set();
  /** Orders go one by one, so that a stop cannot overtake a start. @type {Promise<unknown>} */
  #sending = Promise.resolve();

  /** @param {(error: unknown) => void} complain */
  constructor(complain) {
    this.complain = complain;
    addEventListener("keydown", (event) => this.#press(event));
    addEventListener("keyup", ({ code }) => {
      if (this.#down.delete(code)) this.#send();
    });
    // A key that is let go elsewhere sends no word.
    addEventListener("blur", () => this.#down.clear());
    setInterval(() => this.#send(), RENEW_MS);
  }

  /** @param {string | null} peer The one whose player the keys steer, if any. */
  offer(peer) {
    if (peer !== this.#peer) this.#release();
    this.#peer = peer;
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    const { code, target } = event;
    const typing = target instanceof HTMLInputElement || target instanceof HTMLSelectElement;
    if (typing || event.ctrlKey || event.metaKey || event.altKey || !this.#peer) return;
    if (code === "Escape") this.#release();
    if (!(code in KEYS)) return;
    event.preventDefault();
    if (this.#down.has(code)) return;
    this.held = true;
    this.#down.add(code);
    this.#send();
  }

  #release() {
    this.#down.clear();
    this.held = false;
  }

  #send() {
    const peer = this.#peer;
    if (!this.held || !peer) return;
    /** @param {0 | 1} axis */
    const along = (axis) =>
      Math.sign([...this.#down].reduce((sum, code) => sum + (KEYS[code]?.[axis] ?? 0), 0));
    /** @type {Point} */
    const heading = [along(0), along(1)];
    this.#sending = this.#sending
      .then(() => steer(peer, heading))
      .catch((error) => {
        this.#release();
        this.complain(error);
      });
  }
}
