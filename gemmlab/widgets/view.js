// Swaps in the panes that Python draws, and sends each click back as a method call.

const UPLOAD_BYTES = 4 << 20; // a websocket message must stay under the server's 10 MiB

const typing = new WeakSet(); // controls that hold something not yet applied

// Change only what differs. That is quicker to lay out, and keeps the focus, the scrolling and half-typed text.
function morph(old, fresh) {
  const wanted = [...fresh.childNodes];
  while (old.childNodes.length > wanted.length) old.lastChild.remove();
  [...old.childNodes].forEach((node, index) => {
    const like = wanted[index];
    if (node.isEqualNode(like)) return;
    if (node.nodeName !== like.nodeName || !node.attributes) return node.replaceWith(like);
    for (const { name } of [...node.attributes]) if (!like.hasAttribute(name)) node.removeAttribute(name);
    for (const { name, value } of like.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
    const value = like.matches("input, select, textarea") && !typing.has(node) ? like.value : null;
    morph(node, like);
    if (value !== null) node.value = value;
  });
  for (const node of wanted.slice(old.childNodes.length)) old.append(node);
}

function paint(pane, innerHTML) {
  morph(pane, Object.assign(document.createElement("template"), { innerHTML }).content);
}

function valueOf(control) {
  if (control.tagName === "SELECT") return JSON.parse(control.value);
  if (control.type === "number" || control.type === "range") return control.value === "" ? null : +control.value;
  return control.value;
}

// The row and column under the pointer, in a picture that stands for a grid.
function cellOf(grid, event) {
  const [rows, columns] = JSON.parse(grid.dataset.grid);
  const box = grid.getBoundingClientRect();
  const at = (offset, length, count) => Math.max(0, Math.min(count - 1, Math.floor((offset / length) * count)));
  return [at(event.clientY - box.top, box.height, rows), at(event.clientX - box.left, box.width, columns)];
}

function save([name, text]) {
  const href = URL.createObjectURL(new Blob([text], { type: "text/plain" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 10000);
}

function render({ model, el }) {
  el.classList.add("gemmlab", "mathjax_ignore");
  el.dataset.lmSuppressShortcuts = "true";
  el.innerHTML = model.get("_frame");
  const tip = Object.assign(document.createElement("div"), { className: "gemmlab-tip", hidden: true });
  document.body.append(tip);

  const waiting = new Map();
  const call = (action, buffers) => model.send({ do: action }, undefined, buffers);
  const ask = (action, then) => {
    const reply = Math.random().toString(36);
    waiting.set(reply, then);
    model.send({ do: action, reply });
  };
  model.on("msg:custom", ({ reply, answer }) => {
    waiting.get(reply)?.(answer);
    waiting.delete(reply);
  });

  for (const pane of el.querySelectorAll("[data-pane]")) {
    const trait = `_pane_${pane.dataset.pane}`;
    pane.innerHTML = model.get(trait) ?? "";
    model.on(`change:${trait}`, () => paint(pane, model.get(trait)));
  }
  const code = el.querySelector(".listing");
  const closeListing = code && listing(code, model);

  el.addEventListener("click", (event) => {
    const control = event.target.closest("[data-do]");
    if (!control || control.matches("input, select, textarea")) return;
    const action = JSON.parse(control.dataset.do);
    if (control.dataset.grid) call([...action, ...cellOf(control, event)]);
    else if (control.dataset.saves) ask(action, save);
    else call(action);
  });
  el.addEventListener("input", ({ target }) => typing.add(target));
  el.addEventListener("change", ({ target }) => typing.has(target) && apply(target));
  async function apply(target) {
    typing.delete(target);
    const action = JSON.parse(target.dataset.do);
    const [file] = target.files ?? [];
    if (target.type !== "file") call([...action, valueOf(target)]);
    for (let at = 0; file && (at === 0 || at < file.size); at += UPLOAD_BYTES) {
      call([...action, file.name, at, file.size], [await file.slice(at, at + UPLOAD_BYTES).arrayBuffer()]);
    }
    if (file || target.dataset.clears) target.value = "";
  }
  el.addEventListener("keydown", (event) => {
    const applies = event.shiftKey || event.ctrlKey ? "input, textarea" : "input";
    if (event.key !== "Enter" || !event.target.matches(applies) || event.target.type === "file") return;
    event.preventDefault();
    event.stopPropagation();
    apply(event.target);
  });

  let pending;
  const show = (text, { clientX, clientY }) => {
    Object.assign(tip, { textContent: text ?? "", hidden: !text });
    const flipped = (at, size, room) => (at + 14 + size > room ? Math.max(0, at - 14 - size) : at + 14);
    tip.style.left = `${flipped(clientX, tip.offsetWidth, innerWidth)}px`;
    tip.style.top = `${flipped(clientY, tip.offsetHeight, innerHeight)}px`;
  };
  el.addEventListener("mousemove", (event) => {
    clearTimeout(pending);
    show(event.target.closest("[data-tip]")?.dataset.tip, event);
    const grid = event.target.closest("[data-grid]");
    const answer = (text) => grid.matches(":hover") && show(text, event);
    if (grid) pending = setTimeout(() => ask(["_describe_cell", ...cellOf(grid, event)], answer), 60);
  });
  el.addEventListener("mouseleave", () => (tip.hidden = true));

  return () => {
    tip.remove();
    closeListing?.();
  };
}

export default { render };
