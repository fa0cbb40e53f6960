// The editor: a plain text box, with line numbers beside it and the assembler's errors on their lines.

const TYPING_MILLISECONDS = 250; // of quiet, before Python is told the text

function editor(box, model, ask) {
  const numbers = element("pre", { className: "lines", ariaHidden: "true" });
  const errors = element("div", { className: "errors" });
  const text = element("textarea", { ariaLabel: "The listing's text", spellcheck: false, wrap: "off" });
  box.append(numbers, errors, text);
  const page = box.closest(".page");
  let state, load, told, timer, goal, marked;

  function follow() {
    numbers.style.translate = errors.style.translate = `0 ${-text.scrollTop}px`;
  }

  function number() {
    const count = text.value.split("\n").length;
    if (numbers.count === count) return;
    numbers.count = count;
    numbers.textContent = Array.from({ length: count }, (_, line) => line + 1).join("\n");
  }

  function tell() {
    clearTimeout(timer);
    if (state && told !== text.value) ask(["_typed", state.key, (told = text.value)]);
  }

  // A box that is not yet laid out cannot scroll, so going to a line waits until it is.
  function arrive() {
    if (!goal || !text.clientHeight) return;
    const { line, lead } = goal;
    const start = text.value.split("\n", line - 1).join("\n").length + (line > 1 ? 1 : 0);
    text.setSelectionRange(start, start);
    text.focus({ preventScroll: true });
    text.scrollTo(0, (line - 1 - lead) * ROW_PIXELS);
    goal = null;
    follow();
  }

  function update() {
    const next = JSON.parse(model.get("_editor") ?? "null");
    if (next?.key !== state?.key) tell();
    state = next;
    page.classList.toggle("editing", Boolean(state));
    box.hidden = !state;
    if (!state) return;
    // Text that is being typed is newer than Python's.
    if (load !== state.load || (told === text.value && document.activeElement !== text)) {
      if (load !== state.load && state.line) goal = { line: state.line, lead: 0 };
      const top = text.scrollTop;
      if (text.value !== state.text) text.value = state.text;
      [load, told, text.scrollTop] = [state.load, text.value, top];
      number();
    }
    const found = text.value === state.text ? Object.entries(state.errors) : [];
    errors.replaceChildren(...found.map(([line, message]) => {
      return element("div", { style: `top:${(line - 1) * ROW_PIXELS}px` }, element("span", {}, message));
    }));
    if (found.length && marked !== JSON.stringify(found)) goal = { line: +found[0][0], lead: 3 };
    marked = JSON.stringify(found);
    arrive();
  }

  text.addEventListener("scroll", follow);
  text.addEventListener("blur", tell);
  text.addEventListener("input", (event) => {
    event.stopPropagation();
    errors.replaceChildren();
    number();
    clearTimeout(timer);
    timer = setTimeout(tell, TYPING_MILLISECONDS);
  });
  text.addEventListener("change", (event) => event.stopPropagation());
  text.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey || event.shiftKey)) return;
    event.preventDefault();
    event.stopPropagation();
    page.querySelector("[data-pane=edit_tools] .main").click();
  });
  page.addEventListener("click", tell, { capture: true }); // so that a button acts on the text as it stands

  model.on("change:_editor", update);
  update();
  const sizes = new ResizeObserver(arrive);
  sizes.observe(text);
  return () => (tell(), sizes.disconnect());
}
