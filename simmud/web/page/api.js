// What the page asks of the process, and what it gets.

/** @typedef {[number, number]} Point */

/**
 * @typedef {object} Place One peer's own word on where it is in a tree.
 * @property {string} id
 * @property {boolean} member
 * @property {string | null} root
 * @property {string | null} parent
 * @property {string[]} children
 */

/**
 * @typedef {object} Tree
 * @property {string} group
 * @property {string} key
 * @property {Place[]} places
 * @property {{name: string, version: number}[]} objects
 */

/**
 * @typedef {object} Ground
 * @property {[Point, Point]} bounds
 * @property {number | null} side Of a region.
 * @property {number | null} regions
 * @property {number | null} sight
 */

/** @typedef {{number: number} & Record<string, number | null>} Sample */

/**
 * @typedef {object} Frame
 * @property {string} command
 * @property {string} name The world's.
 * @property {string} phase
 * @property {boolean} can_steer
 * @property {boolean} can_kill If so, `peers` are all that live.
 * @property {{id: string, member: boolean}[]} peers Those of this process.
 * @property {string[]} others
 * @property {{id: string, leaves: string[], links: string[], seen: Point[]}} focus
 * @property {Ground | null} map
 * @property {{at: Point, side: number}[]} cells
 * @property {{peer: string, slot: number, at: Point}[]} figures
 * @property {string[]} groups
 * @property {Tree | null} tree
 * @property {boolean | null} whole
 * @property {{victim: string, seconds: number, done: boolean} | null} repair
 * @property {Sample[]} samples
 */

/** @typedef {{path: string[], ms: number}} Trace */

/** The process has said no, and why. Any other error means that it has not answered. */
export class Refusal extends Error {}

/**
 * @param {object} request
 * @returns {Promise<unknown>}
 */
async function ask(request) {
  const response = await fetch("api", { method: "POST", body: JSON.stringify(request) });
  if (!response.ok) throw new Error(await response.text());
  /** @type {{error?: string}} */
  const answer = await response.json();
  if (answer.error) throw new Refusal(answer.error);
  return answer;
}

/** @param {{focus: string | null, group: string | null, after: number}} interest */
export const frame = (interest) =>
  /** @type {Promise<Frame>} */ (ask({ op: "frame", ...interest }));

/** @type {(peer: string, key: string) => Promise<Trace>} */
export const trace = (peer, key) => /** @type {Promise<Trace>} */ (ask({ op: "trace", peer, key }));

/** @type {(peer: string, heading: Point) => Promise<unknown>} */
export const steer = (peer, heading) => ask({ op: "steer", peer, heading });

/** @param {string} peer */
export const kill = (peer) => ask({ op: "kill", peer });
