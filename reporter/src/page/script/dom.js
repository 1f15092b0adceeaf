// Builds elements. A string always becomes text, and never markup.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {(Node | string)[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/**
 * @param {string} title
 * @param {Node[]} controls
 */
export function section(title, ...controls) {
  const heading = element("div", { className: "heading" }, element("h2", {}, title), ...controls);
  return element("section", { ariaLabel: title }, heading);
}

/**
 * @param {string} label
 * @param {() => void} oninput
 */
export function searchBox(label, oninput) {
  return element("input", { type: "search", placeholder: label, ariaLabel: label, oninput });
}

/** @param {[colour: string, name: string][]} entries */
export function legend(entries) {
  const items = entries.map(([colour, name]) => {
    const swatch = element("i");
    swatch.style.background = `var(--${colour})`;
    return element("li", {}, swatch, name);
  });
  return element("ul", { className: "legend" }, ...items);
}
