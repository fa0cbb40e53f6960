// A listing of any length: only the rows in sight are in the page.

const ROW_PIXELS = 17;
const KEYWORD = /^([xyz]mmword|[dq]?word|byte|ptr|offset|offen|off|z|lsl|sc[01]|nt|glc|slc)$/;

function span(className, textContent, data = {}) {
  const element = Object.assign(document.createElement("span"), { className, textContent });
  Object.assign(element.dataset, data);
  return element;
}

function operands(text, { homes, tokens }, number) {
  return text.split(tokens).map((token, index) => {
    if (index % 2 === 0 || KEYWORD.test(token)) return token;
    if (/^-?\d/.test(token)) return span("number", token);
    const home = Object.hasOwn(homes, token) ? { tip: `${token}: ${homes[token]}` } : {};
    return span("name", token, { do: JSON.stringify(["_show_uses_from", number, token]), ...home });
  });
}

function listing(box, model) {
  const page = box.appendChild(document.createElement("div"));
  let data, marks, visible, marked, folded, jump;

  function rowOf(number) {
    const [kind, depth, op, text, note, guard, line] = data.rows[number];
    const sign = data.signs[number];
    const row = document.createElement("div");
    row.className = `row ${kind}`;
    row.classList.toggle("changed", data.changed.has(number));
    row.classList.toggle("marked", marked.has(number));
    row.classList.toggle("current", marks.current.includes(number));
    if (sign && sign !== " ") row.classList.add(sign === "+" ? "added" : "removed");
    const body = span("code", "");
    const help = Object.hasOwn(data.help, op) ? { tip: `${op}\n${data.help[op]}` } : {};
    if (kind === "section") {
      row.dataset.do = JSON.stringify(["_toggle", number]);
      body.append(`${" ".repeat(Math.max(depth - 1, 0))}${folded.has(number) ? "▸" : "▾"} ${op} `, span("forks", text));
    } else if (kind === "instruction") {
      body.append("  ", ...operands(guard && `@${guard} `, data, number), span("op", op, help));
      body.append(" ".repeat(Math.max(1, 12 - op.length - (guard ? guard.length + 2 : 0))), ...operands(text, data, number));
    } else if (kind === "label") {
      body.append(...operands(op, data, number), ":");
    } else {
      body.append(op);
    }
    row.append(span("gutter", sign ?? (line || "")), body, span("remark", note && `${kind === "comment" ? "" : "  "}// ${note}`));
    if (marks.shares.length) margin(row, body, number);
    row.onmouseenter = () => {
      const isCut = row.lastChild.getBoundingClientRect().right > box.getBoundingClientRect().right;
      row.dataset.tip = isCut ? `${body.textContent.trim().replace(/ +/g, " ")}\n${note}`.trim() : "";
    };
    return row;
  }

  // A section's share of the time stands at its heading, and tints the margin of its rows. The innermost counts.
  function margin(row, body, number) {
    const [first, share, text, about] = marks.shares.findLast((each) => each[0] <= number && number < each[4]) ?? [];
    const cell = span("share", first === number ? text : "", about ? { tip: about } : {});
    if (about) cell.style.setProperty("--tint", `${8 + 50 * share}%`);
    const part = first === number ? about.split(":")[0] : "";
    if (part && part !== data.rows[number][2].toLowerCase()) body.lastChild.before(span("about", `${part} `));
    row.prepend(cell);
  }

  let drawn; // the stretch of rows that is in the page
  function draw() {
    const first = Math.max(0, Math.floor(box.scrollTop / ROW_PIXELS) - 8);
    const end = first + 16 + Math.ceil(box.clientHeight / ROW_PIXELS);
    if (drawn === `${first} ${end}`) return;
    drawn = `${first} ${end}`;
    page.style.paddingTop = `${first * ROW_PIXELS}px`;
    page.replaceChildren(...visible.slice(first, end).map(rowOf));
  }

  // A box that is not yet laid out cannot scroll, so the jump waits until it is.
  function scroll() {
    if (jump !== marks.jump && box.clientHeight) {
      jump = marks.jump;
      const at = visible.findIndex((number) => number >= marks.at);
      box.scrollTop = (at - Math.min(marks.lead, Math.floor(box.clientHeight / ROW_PIXELS) - 2)) * ROW_PIXELS;
    }
    draw();
  }

  // The rows and the marks often change together, and are then drawn once.
  let rowBytes, markText;
  function update() {
    if (rowBytes === model.get("_rows") && markText === model.get("_marks")) return;
    if (rowBytes !== model.get("_rows")) {
      data = JSON.parse(new TextDecoder().decode((rowBytes = model.get("_rows"))));
      data.changed = new Set(data.changed);
      data.tokens = new RegExp(`(${data.name}|-?\\b\\d\\w*)`);
    }
    marks = JSON.parse((markText = model.get("_marks")));
    [marked, folded, visible] = [new Set(marks.marked), new Map(marks.folded), []];
    for (let number = 0; number < data.rows.length; number = folded.get(number) ?? number + 1) visible.push(number);
    box.style.setProperty("--digits", String(data.rows.at(-1)?.[6] || data.rows.length).length);
    box.hidden = !visible.length;
    page.style.height = `${visible.length * ROW_PIXELS}px`;
    drawn = null;
    scroll();
  }

  // The editor opens where the listing stands.
  box.parentElement.addEventListener("click", ({ target }) => {
    const top = visible[Math.floor(box.scrollTop / ROW_PIXELS)];
    if (target.matches(".opens-editor")) target.dataset.do = JSON.stringify(["_edit", top]);
  });

  model.on("change:_rows", update);
  model.on("change:_marks", update);
  box.addEventListener("scroll", draw);
  update();
  const sizes = new ResizeObserver(scroll);
  sizes.observe(box);
  return () => sizes.disconnect();
}

