// Elements whose content is only ever text, and the tooltip.

const CHARACTER_WIDTH = 6.6;

/**
 * @param {string} id
 * @returns {HTMLElement}
 */
function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * @param {string} id
 * @returns {HTMLInputElement}
 */
function inputById(id) {
  return /** @type {HTMLInputElement} */ (byId(id));
}

/**
 * @param {string} tag
 * @param {string} text
 * @param {string} className
 * @returns {HTMLElement}
 */
function textElement(tag, text, className = "") {
  return Object.assign(document.createElement(tag), {textContent: text, className});
}

/**
 * @param {Element} parent
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {string} text
 * @returns {Element}
 */
function addShape(parent, tag, attributes, text = "") {
  const shape = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) shape.setAttribute(name, String(value));
  shape.textContent = text;
  return parent.appendChild(shape);
}

/**
 * @param {{clientX: number, clientY: number}} pointer
 * @param {string[]} lines none to hide it
 * @returns {void}
 */
function showTooltip(pointer, lines) {
  const tooltip = byId("tooltip");
  tooltip.replaceChildren(...lines.map(line => textElement("div", line)));
  tooltip.hidden = lines.length === 0;
  tooltip.style.left = "0"; // near the right edge it would be measured as narrower
  const {width, height} = tooltip.getBoundingClientRect();
  const below = pointer.clientY + 18;
  tooltip.style.left = `${Math.max(4, Math.min(pointer.clientX + 12, innerWidth - width - 20))}px`;
  const top = below + height < innerHeight ? below : pointer.clientY - height - 10;
  tooltip.style.top = `${Math.max(4, Math.min(top, innerHeight - height - 4))}px`;
}
