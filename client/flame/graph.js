// The flame graph, which grows downward from its root so that it stays beside the timeline.

const ROW_HEIGHT = 22;
const NARROWEST_FRAME = 1.5;
const NARROWEST_LABEL = 38;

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

class Graph {
  /** @param {(frame: Frame) => void} onZoom */
  constructor(onZoom) {
    this.element = byId("graph");
    /** @type {WeakMap<EventTarget, Frame>} */
    this.frameOf = new WeakMap();
    /** @type {Profile | null} */
    this.profile = null;
    this.element.addEventListener("click", pointer => {
      const frame = pointer.target && this.frameOf.get(pointer.target);
      if (frame) onZoom(frame);
    });
    this.element.addEventListener("pointermove", pointer => {
      const frame = pointer.target && this.frameOf.get(pointer.target);
      showTooltip(pointer, frame ? this.describe(frame) : []);
    });
    this.element.addEventListener("pointerleave", pointer => showTooltip(pointer, []));
  }

  /**
   * @param {Frame} frame
   * @returns {string[]}
   */
  describe({label, total, self}) {
    const {root, event} = /** @type {Profile} */ (this.profile);
    return [label.name, label.detail,
            `${formatWeight(total, event.unit)}: ${formatShare(total, root.total)} in all, ` +
            `${formatShare(self, root.total)} its own`].filter(Boolean);
  }

  /**
   * @param {Frame} frame
   * @param {number} depth
   * @param {number} left
   * @param {number} width
   * @returns {HTMLElement}
   */
  box(frame, depth, left, width) {
    const {name, kind} = frame.label;
    const box = textElement("div", width >= NARROWEST_LABEL ? name : "",
                            `frame ${kind}${frame.isMatch ? " match" : ""}`);
    box.style.cssText = `left:${left}px;top:${depth * ROW_HEIGHT}px;width:${width}px;` +
                        `--shade:${shadeOf(name)}`;
    this.frameOf.set(box, frame);
    return box;
  }

  /**
   * @param {Profile | null} profile
   * @param {Frame | null} zoomed the frame that takes the whole width
   * @returns {void}
   */
  draw(profile, zoomed) {
    this.profile = profile;
    if (!zoomed?.total) {
      this.element.replaceChildren("No samples here.");
      this.element.style.height = "";
      return;
    }
    const width = this.element.clientWidth, scale = width / zoomed.total;
    const boxes = document.createDocumentFragment();
    const callers = [];
    for (let frame = zoomed.parent; frame; frame = frame.parent) callers.unshift(frame);
    callers.forEach((frame, depth) =>
      boxes.appendChild(this.box(frame, depth, 0, width)).classList.add("above"));

    const pending = [{frame: zoomed, depth: callers.length, left: 0}];
    let rows = 0;
    for (const {frame, depth, left} of pending) {
      boxes.append(this.box(frame, depth, left, frame.total * scale));
      rows = depth + 1;
      const children = [...frame.children.values()]
        .filter(child => child.total * scale >= NARROWEST_FRAME).sort((a, b) => b.total - a.total);
      let next = left;
      for (const child of children) {
        pending.push({frame: child, depth: depth + 1, left: next});
        next += child.total * scale;
      }
    }
    this.element.replaceChildren(boxes);
    this.element.style.height = `${rows * ROW_HEIGHT}px`;
  }
}
