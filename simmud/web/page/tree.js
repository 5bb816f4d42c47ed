// One group's tree, pieced together from what each peer says of its own place.

/** @import { Frame, Place, Point, Tree as Group } from "./api.js" */
import { Sheet, colour, distance, glide, short } from "./canvas.js";

/** The most pixels between two levels, and between two leaves. */
const [MOST_DROP, MOST_SPACING] = [150, 70];
/** Leaves that are closer than this are not named. */
const LEAST_NAMED = 18;

/**
 * @typedef {object} Node
 * @property {string} id
 * @property {Place | undefined} place None for a peer that is dead or in another process.
 * @property {Node[]} children
 * @property {number} depth
 * @property {number} column Counted in leaves.
 */

/**
 * A peer that says that it is the root, or else the one that others name.
 * @param {Group | null} tree
 */
export function rootOf(tree) {
  const places = tree?.places ?? [];
  return (places.find(({ id, root }) => id === root) ?? places.find(({ root }) => root))?.root ?? null;
}

/**
 * Every node with its column and depth. During a repair there are several trees, and maybe cycles.
 * @param {Place[]} places
 * @param {Set<string>} local
 * @returns {Node[]}
 */
function arrange(places, local) {
  /** @type {Map<string, string | null>} */
  const parents = new Map(places.map(({ id, parent }) => [id, parent]));
  for (const { id, children } of places) {
    for (const child of children) if (!local.has(child)) parents.set(child, id);
  }
  for (const { parent, root } of places) {
    // The way from a remote parent to the root is not known, so it is drawn as one step.
    if (parent && !parents.has(parent)) parents.set(parent, root === parent ? null : root);
    if (parent && root && !parents.has(root)) parents.set(root, null);
  }
  const ids = [...parents.keys()].sort();
  const below = Map.groupBy(ids, (id) => parents.get(id));
  const own = new Map(places.map((place) => [place.id, place]));
  /** @type {Map<string, Node>} */
  const nodes = new Map();
  let leaves = 0;
  /** @type {(id: string, depth: number) => Node[]} */
  const visit = (id, depth) => {
    if (nodes.has(id)) return [];
    /** @type {Node} */
    const node = { id, place: own.get(id), children: [], depth, column: 0 };
    nodes.set(id, node);
    node.children = (below.get(id) ?? []).flatMap((child) => visit(child, depth + 1));
    const [first, last] = [node.children[0], node.children.at(-1)];
    node.column = first && last ? (first.column + last.column) / 2 : leaves++;
    return [node];
  };
  // A member that is looking for a parent waits below the roots.
  for (const id of below.get(null) ?? []) visit(id, own.has(id) && own.get(id)?.root !== id ? 1 : 0);
  for (const id of ids) visit(id, 1);
  return [...nodes.values()];
}

export class Tree extends Sheet {
  /** @type {Map<string, Point>} */
  #drawn = new Map();
  /** @type {{frame: Frame, local: Set<string>, nodes: Node[]} | null} */
  #layout = null;
  #moving = false;

  /**
   * @param {Frame} frame
   * @param {number} ms Since the last drawing.
   */
  draw(frame, ms) {
    if (this.#layout?.frame === frame && !this.#moving) return;
    this.#moving = false;
    this.clear();
    if (this.#layout?.frame !== frame) {
      const local = new Set(frame.peers.map(({ id }) => id));
      this.#layout = { frame, local, nodes: arrange(frame.tree?.places ?? [], local) };
    }
    const { local, nodes } = this.#layout;
    if (nodes.length === 0) {
      return this.excuse(frame.tree ? "No peer of this process is in that tree." : "Name a group.");
    }
    const spacing = this.#move(nodes, ms);
    /** @param {Node} node */
    const isDead = ({ id }) => frame.can_kill && !local.has(id);
    for (const node of nodes) {
      for (const child of node.children) {
        const [from, to, broken] = [this.#at(node), this.#at(child), isDead(node) || isDead(child)];
        const look = { alpha: 0.55, width: 1.3, dashed: broken || !(node.place ?? child.place) };
        this.stroke(broken ? colour.dead : colour.seen, look, () => {
          const middle = (from[1] + to[1]) / 2;
          this.pen.moveTo(...from);
          this.pen.bezierCurveTo(from[0], middle, to[0], middle, ...to);
        });
      }
    }
    const [root, radius] = [rootOf(frame.tree), Math.max(Math.min(spacing / 3, 6), 2)];
    for (const node of nodes) {
      const [at, isRoot, isFocus] = [this.#at(node), node.id === root, node.id === frame.focus.id];
      const plain = node.place?.member ? colour.seen : colour.faint;
      const paint = isDead(node) ? colour.dead : isFocus ? colour.focus : isRoot ? colour.root : plain;
      if (isDead(node)) this.cross(at);
      else if (isRoot || isFocus) this.beacon(at, isRoot ? 9 : 6, paint);
      else this.dot(at, radius, paint, !node.place?.member);
      this.targets.push({ id: node.id, at });
      // Neighbouring leaves take turns on two lines.
      const drop = spacing < 2 * LEAST_NAMED && node.column % 2 ? 33 : 20;
      const [name, isLeaf] = [short(node.id), node.children.length === 0];
      if (node.depth === 0) this.text(name, [at[0], at[1] - 24], paint);
      else if (isLeaf && spacing >= LEAST_NAMED) this.text(name, [at[0], at[1] + drop], paint);
      else if (spacing >= 2.5 * LEAST_NAMED) this.text(name, [at[0] + 10, at[1]], paint, "left");
    }
  }

  /**
   * Lets the nodes glide to their places, and returns the pixels between two leaves.
   * @param {Node[]} nodes
   * @param {number} ms
   */
  #move(nodes, ms) {
    const columns = Math.max(...nodes.map(({ column }) => column));
    const levels = Math.max(...nodes.map(({ depth }) => depth));
    const spacing = Math.min((this.width - 44) / Math.max(columns, 1), MOST_SPACING);
    const drop = Math.min((this.height - 90) / Math.max(levels, 1), MOST_DROP);
    const before = this.#drawn;
    this.#drawn = new Map();
    for (const { id, column, depth } of nodes) {
      /** @type {Point} */
      const goal = [
        this.width / 2 + (column - columns / 2) * spacing,
        this.height / 2 + (depth - levels / 2) * drop,
      ];
      const at = glide(before.get(id) ?? goal, goal, ms);
      this.#drawn.set(id, at);
      this.#moving ||= distance(at, goal) > 0.5;
    }
    return spacing;
  }

  /**
   * @param {Node} node
   * @returns {Point}
   */
  #at({ id }) {
    return this.#drawn.get(id) ?? [0, 0];
  }
}
