// Swaps in the panes that Python draws, and sends each click back as a method call.

const UPLOAD_BYTES = 4 << 20; // a websocket message must stay under the server's 10 MiB
const SIGHT_MILLISECONDS = 30; // for a layout to settle before Python hears of it

const displays = new Set(); // of this one widget: each loads the module for itself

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

// Returns a function that calls an action, and promises Python's reply.
function connect(model) {
  const waiting = new Map();
  model.on("msg:custom", (message) => {
    waiting.get(message.reply)?.(message);
    waiting.delete(message.reply);
  });
  return (action, buffers) =>
    new Promise((resolve) => {
      const reply = Math.random().toString(36);
      waiting.set(reply, resolve);
      model.send({ do: action, reply }, undefined, buffers);
    });
}

function controls(el, model, ask) {
  const drafts = new Map();
  const answers = answerBox(el);
  let painting = false; // removing a field makes the browser report a change that nobody meant

  for (const pane of el.querySelectorAll("[data-pane]")) {
    const trait = `_pane_${pane.dataset.pane}`;
    pane.innerHTML = model.get(trait) ?? "";
    model.on(`change:${trait}`, () => {
      painting = true;
      paint(pane, model.get(trait), drafts);
      painting = false;
    });
  }

  // The control pulses until Python replies, and the reply appears beside it. `heard` gets every reply.
  async function call(control, action, { buffers, heard } = {}) {
    const clickedAt = control.getBoundingClientRect();
    answers.close();
    control.ariaBusy = "true";
    const reply = await ask(action, buffers);
    control.ariaBusy = null;
    if (reply.download) saveFile(reply.download.name, new Blob([reply.download.text], { type: "text/plain" }));
    const place = control.checkVisibility() ? control.getBoundingClientRect() : clickedAt;
    answers.show(reply, place, (agreed) => call(control, agreed, { heard }));
    heard?.(reply);
    return reply;
  }

  async function upload(field, action) {
    const [file] = field.files;
    for (let at = 0; file && (at === 0 || at < file.size); at += UPLOAD_BYTES) {
      const part = await file.slice(at, at + UPLOAD_BYTES).arrayBuffer();
      if ((await call(field, [...action, file.name, at, file.size], { buffers: [part] })).error) break;
    }
    field.value = "";
  }

  // Text that is refused stays in its box, to be mended. Escape gives it up.
  function apply(field) {
    const action = JSON.parse(field.dataset.do);
    if (field.type === "file") return upload(field, action);
    const [key, draft] = [keyOf(field), { value: field.value, sent: true }];
    drafts.set(key, draft);
    function heard({ error, question }) {
      if (drafts.get(key) !== draft) return;
      draft.refused = Boolean(error);
      if (!(error || question) || field.matches("select, [type=range]")) drafts.delete(key);
      // The panes that the action changed are painted a moment after its reply.
      setTimeout(() => el.querySelectorAll(FIELDS).forEach((each) => keyOf(each) === key && restore(each, drafts)));
    }
    call(field, [...action, valueOf(field)], { heard });
  }

  el.addEventListener("click", (event) => {
    const control = event.target.closest("[data-do], button");
    if (!control || control.matches(`${FIELDS}, [aria-disabled]`)) return;
    const form = control.closest(".form")?.querySelector(FIELDS);
    if (control.matches(".submit")) return apply(form);
    if (control.matches(".reverts")) drafts.delete(keyOf(form)), restore(form, drafts);
    if (control.matches(".enlarges")) document.fullscreenElement ? document.exitFullscreen() : rootOf(el).requestFullscreen();
    if (control.dataset.draws) {
      const failed = (error) => answers.show({ error: `The figure could not be saved: ${error.message}` }, control.getBoundingClientRect());
      saveFigure(el.querySelector(`[data-figure="${control.dataset.draws}"]`), model.get("_css")).catch(failed);
    }
    if (!control.dataset.do) return;
    call(control, [...JSON.parse(control.dataset.do), ...(control.dataset.grid ? cellOf(control, event) : [])]);
  });
  el.addEventListener("input", ({ target }) => drafts.set(keyOf(target), { value: target.value }));
  el.addEventListener("change", ({ target }) => {
    const unsent = target.matches("select, [type=file]") || !(drafts.get(keyOf(target))?.sent ?? true);
    if (unsent && !painting && !target.closest(".form")) apply(target);
  });
  el.addEventListener("keydown", (event) => {
    const field = event.target;
    // JupyterLab's shortcuts would take the keys that a control needs, but the notebook can still be saved.
    const isOurs = el.toggleAttribute("data-lm-suppress-shortcuts", !((event.ctrlKey || event.metaKey) && event.key === "s"));
    if (isOurs && field.matches("textarea")) event.stopPropagation(); // or JupyterLab cancels line breaks and undoing
    if (event.key === "Escape" && field.matches("input")) drafts.delete(keyOf(field)), restore(field, drafts);
    const applies = event.shiftKey || event.ctrlKey ? "input, textarea" : "input";
    if (event.key !== "Enter" || !field.matches(applies) || field.type === "file") return;
    event.preventDefault();
    event.stopPropagation();
    apply(field);
  });
}

function tips(el, ask) {
  const tip = el.appendChild(element("div", { className: "gemmlab-tip", popover: "manual" }));
  let pending;
  function show(text, { clientX, clientY } = {}) {
    tip.textContent = text ?? "";
    tip.togglePopover(Boolean(text));
    if (!text) return;
    const flipped = (at, size, room) => (at + 14 + size > room ? Math.max(0, at - 14 - size) : at + 14);
    tip.style.left = "0";
    tip.style.top = `${flipped(clientY, tip.offsetHeight, innerHeight)}px`;
    tip.style.left = `${flipped(clientX, tip.offsetWidth, innerWidth)}px`;
  }
  el.addEventListener("mousemove", (event) => {
    clearTimeout(pending);
    show(event.target.closest("[data-tip]")?.dataset.tip, event);
    const grid = event.target.closest("[data-grid]");
    const answer = ({ text }) => grid.matches(":hover") && show(text, event);
    if (grid) pending = setTimeout(() => ask(["_describe_cell", ...cellOf(grid, event)]).then(answer), 60);
  });
  for (const name of ["mouseleave", "mousedown"]) el.addEventListener(name, () => show(""));
}

// Keeps the screen arranged, and tells Python what is in sight and how large it is.
function layout(el, model, ask) {
  let told, timer, root;
  async function tell() {
    const stale = el.querySelectorAll(".stale");
    const seen = ["_seen", ...sight(displays), false];
    if (told?.text !== JSON.stringify(seen)) told = { text: JSON.stringify(seen), heard: ask(seen) };
    await told.heard;
    for (const page of stale) page.classList.remove("stale");
  }
  function tellSoon() {
    clearTimeout(timer);
    timer = setTimeout(tell, SIGHT_MILLISECONDS);
  }
  const rooms = new ResizeObserver(tellSoon);
  const outline = new ResizeObserver(() => requestAnimationFrame(() => arrange(root)));
  // A view is drawn before it is put into the page, and only then can it tell whether it is alone.
  const arrival = new ResizeObserver(() => {
    if (!el.isConnected) return;
    arrival.disconnect();
    requestAnimationFrame(() => {
      outline.observe((root = rootOf(el)));
      for (const pane of el.querySelectorAll(".fill[data-pane]")) rooms.observe(pane);
    });
  });
  for (const part of el.children) arrival.observe(part);
  el.addEventListener("arranged", tellSoon);
  model.on("msg:custom", (message) => {
    const page = message.reveal && el.querySelector(`[data-page="${message.reveal}"]`);
    if (page) reveal(page, rootOf(el));
  });
  displays.add(el);

  return () => {
    clearTimeout(timer);
    for (const observer of [rooms, outline, arrival]) observer.disconnect();
    displays.delete(el);
    const names = [...el.querySelectorAll("[data-pane]")].map((pane) => pane.dataset.pane);
    if (!displays.size) ask(["_seen", names, {}, true]).catch(() => {}); // the kernel may be gone
  };
}

// anywidget allows two seconds for loading this module. If a busy browser takes longer, it drops every later message
// from Python, beginning with the panes. The messages then go to the plain widget model's handler instead.
function recover(model, el) {
  model.on("change:_dom_classes", () => el.classList.add(...model.get("_dom_classes")));
  model.on("change:_recovering", (widget) => {
    const plain = Object.getPrototypeOf(Object.getPrototypeOf(widget));
    widget.comm?.on_msg(plain._handle_comm_msg.bind(widget));
    widget.comm?.send({ method: "request_state" });
  });
  model.set("_recovering", true); // a listener is given the model itself, where we have only a stand-in
}

function render({ model, el }) {
  el.classList.add("gemmlab", "mathjax_ignore");
  el.dataset.lmSuppressShortcuts = "true";
  el.innerHTML = model.get("_frame");
  if (model.get(`_pane_${el.querySelector("[data-pane]").dataset.pane}`) === undefined) recover(model, el);
  const ask = connect(model);
  controls(el, model, ask);
  tips(el, ask);
  manual(el, ask);
  const code = el.querySelector(".listing");
  const closers = [layout(el, model, ask), code && listing(code, model), code && editor(el.querySelector(".editor"), model, ask)];
  return () => closers.forEach((close) => close?.());
}

export default { render };
