// Redrawing a pane without disturbing whoever is using it.

const FIELDS = "input, select, textarea";

// A control is the same one after a redraw if it has the same name, wherever it has moved.
const keyOf = (control) => `${control.tagName} ${control.ariaLabel ?? control.dataset.do ?? control.textContent}`;

// Change only what differs. That is quicker to lay out, and keeps the scrolling.
function morph(old, fresh) {
  const wanted = [...fresh.childNodes];
  while (old.childNodes.length > wanted.length) old.lastChild.remove();
  [...old.childNodes].forEach((node, index) => {
    const like = wanted[index];
    if (node.isEqualNode(like)) return;
    if (node.nodeName !== like.nodeName || !node.attributes) return node.replaceWith(like);
    if (node.nodeName === "DETAILS") like.open = node.open;
    for (const { name } of [...node.attributes]) if (!like.hasAttribute(name)) node.removeAttribute(name);
    for (const { name, value } of like.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
    morph(node, like);
  });
  for (const node of wanted.slice(old.childNodes.length)) old.append(node);
}

// `drafts` holds, by key, what has been typed and not yet accepted.
function paint(pane, innerHTML, drafts) {
  const active = pane.contains(document.activeElement) ? document.activeElement : null;
  const [key, start, end] = active ? [keyOf(active), active.selectionStart, active.selectionEnd] : [];
  morph(pane, element("template", { innerHTML }).content);
  for (const field of pane.querySelectorAll(FIELDS)) restore(field, drafts);
  if (!active || (active === document.activeElement && keyOf(active) === key)) return;
  const moved = [...pane.querySelectorAll(active.tagName)].find((control) => keyOf(control) === key);
  moved?.focus({ preventScroll: true });
  if (moved && typeof start === "number") moved.setSelectionRange(start, end);
}

function restore(field, drafts) {
  if (field.type === "file") return;
  const draft = drafts.get(keyOf(field));
  const drawn = field.options ? (field.querySelector("[selected]") ?? field.options[0])?.value : field.defaultValue;
  const value = draft?.value ?? drawn ?? "";
  if (field.value !== value) field.value = value;
  field.ariaInvalid = draft?.refused ? "true" : null;
}
