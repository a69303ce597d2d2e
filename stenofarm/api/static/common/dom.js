// Builds elements. Strings only ever become text nodes, so nothing is parsed as markup.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) {
      element.setAttribute(name, value === true ? "" : value);
    }
  }
  fill(element, children);
  return element;
}

/** An attribute such as `onclick` is a listener. */
export function el(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return filled(document.createElementNS(SVG_NAMESPACE, tag), attributes, children);
}

/** Replaces the children. Arrays are flattened, and what is falsy is left out. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
}

/** A page's heading, which takes the focus when the page opens. */
export function heading(text) {
  return el("h1", { tabindex: -1 }, text);
}

/** Writing the same text again would end a selection, and be read aloud again. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** Gives a function that fills `parent` with `draw(data)`, unless the data is as it was. */
export function redrawing(parent, draw) {
  let drawn;
  return (data) => {
    const state = JSON.stringify(data);
    if (state !== drawn) fill(parent, draw(data));
    drawn = state;
  };
}

/**
 * Gives a function that shows items in `parent`. Each `id` keeps the `{element, update}` that
 * `create` made for it, so that a refresh does not take the focus away.
 */
export function keyedList(parent, create) {
  const rows = new Map();
  return (items) => {
    const wanted = new Set(items.map((item) => item.id));
    for (const [id, row] of rows) {
      if (wanted.has(id)) continue;
      row.element.remove();
      rows.delete(id);
    }
    items.forEach((item, index) => {
      if (!rows.has(item.id)) rows.set(item.id, create(item));
      const { element, update } = rows.get(item.id);
      update(item);
      const occupant = parent.children[index] ?? null;
      if (occupant !== element) parent.insertBefore(element, occupant);
    });
  };
}

/** Ignores further presses until `work` ends. `disabled` would drop the focus. */
export async function whileBusy(button, work) {
  if (button.hasAttribute("aria-disabled")) return;
  button.setAttribute("aria-disabled", "true");
  try {
    await work();
  } finally {
    button.removeAttribute("aria-disabled");
  }
}
