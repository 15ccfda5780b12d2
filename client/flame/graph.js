// The flame graph, which grows downward from its root so that it stays beside the timeline.

const ROW_HEIGHT = 22;
const NARROWEST_FRAME = 1.5;
const NARROWEST_LABEL = 38;
const CALLERS_SHOWN = 4; // above a zoomed frame, before they fold
const KIND_NAMES = {program: "program", python: "Python", java: "Java", library: "library",
                    kernel: "kernel", unnamed: "unnamed", blocked: "blocked", runnable: "runnable"};
const CHANGE_NAMES = [["more", "more than the base"], ["less", "less"], ["same", "within noise"]];

/**
 * @param {string} name
 * @returns {number} from 0 to 1, so that a function has one colour everywhere
 */
function shadeOf(name) {
  let hash = 0;
  for (let index = 0; index < name.length; index++)
    hash = (hash * 31 + name.charCodeAt(index)) % 1009;
  return hash / 1009;
}

/** A box of the graph. Its children are found only when it is wide enough to be drawn. */
class Frame {
  /**
   * @param {Label} label
   * @param {Frame | null} parent
   * @param {{labels: Label[], isInverted: boolean}} graph
   */
  constructor(label, parent, graph) {
    this.label = label;
    this.parent = parent;
    this.graph = graph;
    /** @type {number} */
    this.depth = parent ? parent.depth + 1 : 0;
    /** @type {Stack[]} */
    this.stacks = [];
    /** A comparison adds up both sides, so that what is new and what is gone both show. */
    this.width = 0;
  }

  /**
   * @param {Stack} stack
   * @returns {void}
   */
  add(stack) {
    this.stacks.push(stack);
    this.width += stack.tally.weight + stack.tally.base;
  }

  /** @returns {Tally} */
  tally() {
    return tallyOf(this.stacks);
  }

  /** @returns {Frame[]} the widest first */
  children() {
    const {depth, graph} = this, /** @type {Map<number, Frame>} */ children = new Map();
    let /** @type {Frame | undefined} */ child;
    for (const stack of this.stacks) {
      if (depth >= stack.path.length) continue;
      const id = stack.path[graph.isInverted ? stack.path.length - 1 - depth : depth];
      if (child?.label.id !== id) child = children.get(id);
      if (!child) children.set(id, child = new Frame(graph.labels[id], this, graph));
      child.add(stack);
    }
    return [...children.values()].sort((a, b) => b.width - a.width);
  }

  /**
   * @param {number[]} ids
   * @returns {Frame} as far along those labels as there are samples
   */
  descend([id, ...rest]) {
    if (id === undefined) return this;
    return this.children().find(child => child.label.id === id)?.descend(rest) ?? this;
  }

  /** @returns {Frame[]} from the root to this one */
  lineage() {
    return [...this.parent?.lineage() ?? [], this];
  }
}

class Graph {
  /** @param {(zoom: number[]) => void} onZoom */
  constructor(onZoom) {
    this.element = byId("graph");
    /** @type {Map<HTMLElement, Frame>} row by row */
    this.boxes = new Map();
    /** @type {(frame: Frame) => string[]} */
    this.describe = () => [];
    /** @type {Comparison | null} */
    this.comparison = null;
    const /** @type {(event: Event) => Frame | undefined} */ frameAt = ({target}) =>
      this.boxes.get(/** @type {HTMLElement} */ (target));
    const /** @type {(frame: Frame) => void} */ zoom = frame =>
      onZoom(frame.lineage().slice(1).map(({label}) => label.id));
    this.element.addEventListener("click", pointer => {
      const frame = frameAt(pointer);
      if (frame) zoom(frame);
    });
    this.element.addEventListener("keydown", key => {
      const frame = frameAt(key);
      if (!frame || !/^(Arrow|Enter)/.test(key.key)) return;
      key.preventDefault();
      if (key.key === "Enter") zoom(frame);
      else this.moveFocus(frame, key.key);
    });
    this.element.addEventListener("pointermove", pointer => {
      const frame = frameAt(pointer);
      showTooltip(pointer, frame ? this.describe(frame) : []);
    });
    for (const type of ["pointerleave", "focusout"])
      this.element.addEventListener(type, () => byId("tooltip").hidden = true);
  }

  /**
   * @param {Frame} from
   * @param {string} key
   * @returns {void}
   */
  moveFocus(from, key) {
    const all = [...this.boxes], row = all.filter(([, frame]) => frame.depth === from.depth);
    const place = row.findIndex(([, frame]) => frame === from);
    const next = key === "ArrowUp" ? all.filter(([, frame]) => frame.depth < from.depth)
                     .reverse().find(([, frame]) => from.lineage().includes(frame))
      : key === "ArrowDown" ? all.find(([, frame]) => frame.parent === from)
                            : row[place + (key === "ArrowLeft" ? -1 : 1)];
    if (!next) return;
    next[0].focus();
    const {left, top} = next[0].getBoundingClientRect();
    showTooltip({clientX: left, clientY: top + 8}, this.describe(next[1]));
  }

  /**
   * @param {number} number it wraps around
   * @returns {void}
   */
  showMatch(number) {
    const matches = this.element.querySelectorAll(".match");
    this.element.querySelector(".current")?.classList.remove("current");
    matches[number % matches.length]?.classList.add("current");
    matches[number % matches.length]?.scrollIntoView({block: "nearest"});
  }

  /**
   * @param {Frame} frame
   * @param {number} row
   * @param {number} left
   * @param {number} width
   * @returns {HTMLElement}
   */
  addBox(frame, row, left, width) {
    const {name, kind, isMatch} = frame.label;
    const text = width >= NARROWEST_LABEL ? shorten(name, (width - 8) / CHARACTER_WIDTH) : "";
    const box = textElement("div", text, `frame ${kind}${isMatch ? " match" : ""}`);
    box.style.cssText = `left:${left}px;top:${row * ROW_HEIGHT}px;width:${width}px;` +
                        `--shade:${shadeOf(name)}`;
    if (frame.parent) this.comparison?.paint(box, frame.tally());
    box.tabIndex = -1;
    box.setAttribute("role", "button");
    box.setAttribute("aria-label", name);
    this.boxes.set(box, frame);
    return this.element.appendChild(box);
  }

  /**
   * It has only the colours that are in use.
   * @returns {void}
   */
  drawLegend() {
    const kinds = new Set([...this.boxes.values()].map(({label}) => label.kind));
    const keys = this.comparison ? CHANGE_NAMES
                                 : Object.entries(KIND_NAMES).filter(([kind]) => kinds.has(kind));
    byId("kinds").replaceChildren(
      ...keys.map(([kind, name]) => textElement("span", name, `key ${kind}`)));
  }

  /**
   * @param {Frame} zoomed the frame that takes the whole width
   * @param {boolean} mayFold
   * @returns {void}
   */
  draw(zoomed, mayFold = true) {
    const width = this.element.clientWidth, scale = width / zoomed.width;
    const hadFocus = this.element.contains(document.activeElement);
    this.boxes.clear();
    this.element.replaceChildren(zoomed.width ? "" : "No samples here.");
    this.element.style.height = "";
    if (!zoomed.width) return;

    const callers = zoomed.lineage().slice(0, -1);
    const isFolded = mayFold && callers.length > CALLERS_SHOWN;
    const folded = isFolded ? callers.splice(1, callers.length - CALLERS_SHOWN + 1) : [];
    let rows = 0;
    for (const frame of callers) {
      this.addBox(frame, rows++, 0, width).classList.add("above");
      if (!isFolded || frame.parent) continue;
      const fold = textElement("button", `${folded.length} more frames`, "frame fold");
      fold.style.top = `${rows++ * ROW_HEIGHT}px`;
      this.element.appendChild(fold).addEventListener("click", () => this.draw(zoomed, false));
    }

    const pending = [{frame: zoomed, row: rows, left: 0}];
    for (const {frame, row, left} of pending) {
      const box = this.addBox(frame, row, left, frame.width * scale);
      if (frame === zoomed) box.tabIndex = 0;
      rows = row + 1;
      let next = left;
      for (const child of frame.children()) {
        if (child.width * scale < NARROWEST_FRAME) break;
        pending.push({frame: child, row: row + 1, left: next});
        next += child.width * scale;
      }
    }
    this.element.style.height = `${rows * ROW_HEIGHT}px`;
    this.drawLegend();
    if (hadFocus) /** @type {HTMLElement} */ (this.element.querySelector("[tabindex='0']")).focus();
  }
}
