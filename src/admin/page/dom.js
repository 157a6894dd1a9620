// Builds elements, and brings the page up to date without disturbing what is selected or has the focus.
// Clients choose some of the text, so it is only ever set as text.

export const byId = (id) => document.getElementById(id);

export function element(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.filter((child) => child !== ""));
  return node;
}

// Invisible characters could disguise a path, or turn the text around it backwards.
export const visible = (text) =>
  text.replace(/[\p{C}\p{Zl}\p{Zp}]/gu, (character) => `\\u{${character.codePointAt(0).toString(16)}}`);

export const note = (text) => element("span", { class: "note" }, text);
export const copyable = (text) => element("bdi", { class: "copy", tabindex: 0 }, visible(text));

export const notice = (tint, topic, text, key) =>
  element("li", { class: tint, "data-key": key }, element("b", {}, topic), " ", visible(text));

// Each column has a `label`, and a `cell` that gives its content for an item.
export function drawTable(id, columns, items, keyOf) {
  const labels = columns.map(({ label }) => element("th", { scope: "col" }, label));
  const cells = (item) => columns.map(({ label, cell }) => element("td", { "data-label": label }, ...[cell(item)].flat()));
  const rows = items.map((item) => element("tr", { "data-key": keyOf(item) }, ...cells(item)));
  fill(id, element("tr", { class: "heading" }, ...labels), ...rows);
}

export function fill(id, ...children) {
  updateChildren(byId(id), element("div", {}, ...children));
}

// A tab or a tap selects all of an id or a path.
document.addEventListener("focusin", ({ target }) => {
  if (target.matches(".copy")) getSelection().selectAllChildren(target);
});

function isInUse(node) {
  const { isCollapsed, anchorNode, focusNode } = getSelection();
  const ends = isCollapsed ? [] : [anchorNode, focusNode];
  return [...ends, document.activeElement].some((end) => node.contains(end));
}

// Children are matched by their `data-key`, or else by their order among those of the same tag.
function keyed(parent) {
  const counts = new Map();
  const entry = (node) => {
    const name = `${node.nodeName} ${node.dataset?.key ?? ""}`;
    counts.set(name, (counts.get(name) ?? 0) + 1);
    return [`${counts.get(name)} ${name}`, node];
  };
  return new Map([...parent.childNodes].map(entry));
}

function updateChildren(shown, wanted) {
  const [old, fresh] = [keyed(shown), keyed(wanted)];
  for (const [key, node] of old) {
    if (fresh.has(key)) update(node, fresh.get(key));
    else if (node.dataset?.key && isInUse(node)) node.classList.add("past");
    else node.remove();
  }
  // Moving a node would end its selection, so the others move around it.
  let previous = null;
  for (const node of [...fresh].map(([key, node]) => old.get(key) ?? node)) {
    const place = previous ? previous.nextSibling : shown.firstChild;
    if (node !== place && !isInUse(node)) shown.insertBefore(node, place);
    previous = node;
  }
}

function update(shown, wanted) {
  if (shown.isEqualNode(wanted)) return;
  if (shown.nodeType === Node.TEXT_NODE) {
    const holder = shown.parentElement.closest(".copy, li");
    if (!holder || getSelection().isCollapsed || !isInUse(holder)) shown.data = wanted.data;
    return;
  }
  for (const name of shown.getAttributeNames()) if (!wanted.hasAttribute(name)) shown.removeAttribute(name);
  for (const { name, value } of wanted.attributes) shown.setAttribute(name, value);
  updateChildren(shown, wanted);
}
