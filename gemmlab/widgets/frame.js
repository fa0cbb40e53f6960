// The screen: which page each area shows, and the tabs that choose it. frame.css says which area a page is in.

const NARROW_PIXELS = 700;
const LARGE_PIXELS = [1400, 760];

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const rootOf = (view) => view.closest(".gemmlab-frame") ?? view;

// Each area shows the page that was chosen last, or else its first. Every view then hears of it.
function arrange(root) {
  const { offsetWidth: width, offsetHeight: height } = root;
  const large = width >= LARGE_PIXELS[0] && height >= LARGE_PIXELS[1];
  root.classList.add("gemmlab-root");
  if (width) root.dataset.size = width < NARROW_PIXELS ? "narrow" : large ? "large" : "normal";
  const host = root.querySelector(".gemmlab") ?? root;
  const areaOf = (page) => getComputedStyle(page).getPropertyValue("--area").trim() || "a";
  const chosenAt = (page) => root.chosenAt?.[page.dataset.page] ?? 0; // by name, so that it outlives a change of block
  const rank = (page) => (page.matches(".later") ? 2 : page.matches(".search") ? 1 : 0);
  const all = [...root.querySelectorAll("[data-page]")].sort((a, b) => rank(a) - rank(b));
  const areas = Map.groupBy(all, areaOf);
  const focused = document.activeElement?.matches("[role=tab]") && root.contains(document.activeElement);
  const focusedName = focused && document.activeElement.textContent;
  for (const strip of root.querySelectorAll(".tabs")) strip.remove();
  for (const [area, pages] of areas) {
    const front = pages.reduce((best, page) => (chosenAt(page) > chosenAt(best) ? page : best));
    for (const page of pages) {
      if (page.hidden && page === front) page.classList.add("stale");
      page.hidden = page !== front;
      page.style.gridArea = page.dataset.area = area;
    }
    if (pages.length === 1 && !pages[0].matches(".detail")) continue;
    const strip = element("nav", { className: "tabs", role: "tablist" }, ...pages.map((page) => tab(page, root)));
    strip.append(helpButton(front));
    strip.dataset.area = area;
    strip.style.gridArea = `tabs-${area}`;
    host.append(strip);
    [...strip.children].find((button) => button.textContent === focusedName)?.focus({ preventScroll: true });
  }
  for (const view of [root, ...root.querySelectorAll(".gemmlab")]) view.dispatchEvent(new Event("arranged"));
}

function tab(page, root) {
  const properties = { role: "tab", ariaSelected: String(!page.hidden), onclick: () => reveal(page, root) };
  return element("button", properties, page.dataset.page);
}

function reveal(page, root) {
  root.chosenAt = { ...root.chosenAt, [page.dataset.page]: performance.now() };
  arrange(root);
}

// What Python need not draw, and the pixels of the panes that fill their page. A view may be displayed several times.
function sight(views) {
  const panes = [...views].flatMap((view) => [...view.querySelectorAll("[data-pane]")]);
  const shown = panes.filter((pane) => pane.parentElement.checkVisibility());
  const names = new Set(shown.map((pane) => pane.dataset.pane));
  const filling = shown.filter((pane) => pane.matches(".fill") && pane.offsetWidth);
  return [
    panes.map((pane) => pane.dataset.pane).filter((name) => !names.has(name)),
    Object.fromEntries(filling.map((pane) => [pane.dataset.pane, [pane.offsetWidth, pane.offsetHeight]])),
  ];
}
