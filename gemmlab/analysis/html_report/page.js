// Sorting and filtering for the report's tables. Without this script they still show every row.
"use strict";
const FILTERED_FROM = 10; // rows
const PRINTED = 20; // rows, unless the reader asks for all
const TESTS = {
  "<=": (a, b) => a <= b, ">=": (a, b) => a >= b, "!=": (a, b) => a !== b, "==": (a, b) => a === b,
  "=": (a, b) => a === b, "<": (a, b) => a < b, ">": (a, b) => a > b,
};
const CONDITION = /^(.+?)\s*(<=|>=|!=|==|=|<|>)\s*(-?[\d.]+(?:e\d+)?)[%x]?$/;
const collator = new Intl.Collator("en", { numeric: true });
const plain = (text) => text.toLowerCase().replaceAll("×", "x").replace(/[µμ]/g, "u");
const numberIn = (cell) => parseFloat(cell.textContent.replaceAll(",", ""));
const count = (number) => number.toLocaleString("en");
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);

// One test of a row for each part between commas: a condition on a number, or else words that it must contain.
function testsOf(text, headings) {
  return plain(text).replace(/(?<=[<>=]\s*[\d,]+),(?=\d{3}\b)/g, "").split(",").map((part) => {
    const [, name, test, value] = part.trim().match(CONDITION) ?? [];
    const size = ["m", "n", "k"].indexOf(name);
    const column = headings.findIndex((th) => th.matches(".number") && ` ${plain(th.textContent)}`.includes(` ${name}`));
    if (size < 0 && (!name || column < 0)) {
      const words = part.trim().split(/\s+/);
      return ({ text }) => words.every((word) => text.includes(word));
    }
    return ({ row, sizes }) => {
      const own = size >= 0 ? sizes[size] : numberIn(row.cells[column]);
      return Number.isFinite(own) && TESTS[test](own, Number(value));
    };
  });
}

function enliven(box) {
  const [table] = box.getElementsByTagName("table");
  const [body] = table.tBodies;
  const headings = [...table.tHead.rows[0].cells];
  const records = [...body.rows].map((row) => ({
    row,
    text: plain([...row.querySelectorAll("*")].map((part) => `${part.textContent} ${part.title}`).join(" ")),
    sizes: row.cells[0].textContent.match(/^(\d+)×(\d+)×(\d+)/)?.slice(1).map(Number) ?? [],
  }));
  const filter = element("input", { type: "search", placeholder: "Filter, as in 4096, n >= 512" });
  const all = element("input", { type: "checkbox" });
  const status = element("output");
  const printed = element("p", { className: "note printed" });

  function show() {
    const tests = testsOf(filter.value, headings);
    let shown = 0;
    for (const record of records) {
      record.row.hidden = !tests.every((test) => test(record));
      shown += !record.row.hidden;
      record.row.classList.toggle("unprinted", shown > PRINTED && !all.checked);
    }
    status.textContent = `${shown < records.length ? `${count(shown)} of ` : ""}${count(records.length)} rows`;
    printed.textContent = [
      filter.value.trim() && `${status.textContent} pass the filter “${filter.value.trim()}”.`,
      shown > PRINTED && !all.checked && `These are the first ${PRINTED} of ${count(shown)} rows. The HTML file has all.`,
    ].filter(Boolean).join(" ");
  }

  function sort(heading, column) {
    const isNumber = heading.matches(".number");
    const order = heading.getAttribute("aria-sort");
    const sign = order ? (order === "ascending" ? -1 : 1) : isNumber ? -1 : 1;
    for (const other of headings) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    for (const record of records) {
      const cell = record.row.cells[column];
      record.empty = !cell.textContent;
      record.key = isNumber ? numberIn(cell) || 0 : cell.textContent;
    }
    records.sort((a, b) => a.empty - b.empty || sign * (isNumber ? a.key - b.key : collator.compare(a.key, b.key)));
    body.replaceChildren(); // moving rows within a table would lay it out again for each
    body.append(...records.map(({ row }) => row));
    show();
  }

  headings.forEach((heading, column) => {
    // Chromium repeats no heading that holds a real button on the later pages of a print.
    heading.replaceChildren(element("span", { textContent: heading.textContent, role: "button", tabIndex: 0 }));
    heading.addEventListener("keydown", ({ key }) => key === "Enter" && sort(heading, column));
    heading.addEventListener("click", () => sort(heading, column));
  });
  body.addEventListener("click", ({ target }) => {
    if (target.title && getSelection().isCollapsed) [target.textContent, target.title] = [target.title, target.textContent];
  });
  if (records.length < (box.closest("[id^=winners]") ? 2 : FILTERED_FROM)) return;
  const controls = element("div", { className: "controls" });
  filter.setAttribute("aria-label", `Filter: ${table.getAttribute("aria-label")}`);
  controls.append(filter, status);
  if (records.length > PRINTED) controls.appendChild(element("label")).append(all, " Print every row");
  controls.addEventListener("input", show);
  table.parentElement.before(controls);
  table.parentElement.after(printed);
  show();
}

document.querySelectorAll(".table").forEach(enliven);
