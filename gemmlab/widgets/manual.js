// The manual, in a dialog over the notebook.

function manual(el, ask) {
  const dialog = el.appendChild(element("dialog", { className: "manual", ariaLabel: "Manual" }));

  async function open(...action) {
    const { page, error } = await ask(action);
    page ? (dialog.innerHTML = page.html) : dialog.replaceChildren(error);
    if (!dialog.open) dialog.showModal();
    const article = dialog.querySelector("article");
    const heading = [...dialog.querySelectorAll("[data-anchor]")].find((each) => each.dataset.anchor === page.anchor);
    if (heading) article.scrollTop = heading.offsetTop - article.offsetTop;
    article?.focus({ preventScroll: true });
  }

  function follow({ target }) {
    const link = target.closest("[data-manual]");
    if (link) open("_open_manual", link.dataset.manual);
    else if (target === dialog || target.matches("[data-closes]")) dialog.close();
  }
  el.addEventListener("click", follow);
  dialog.addEventListener("keydown", (event) => event.key === "Enter" && event.target.matches("a") && follow(event));
  dialog.addEventListener("change", (event) => (event.stopPropagation(), open("_open_manual", valueOf(event.target))));
  el.addEventListener("help", ({ detail }) => open("_help", detail));
}

// Opens the manual where this page is described.
function helpButton(page) {
  const onclick = () => page.closest(".gemmlab").dispatchEvent(new CustomEvent("help", { detail: page.dataset.page }));
  const label = `Manual: ${page.dataset.page}`;
  return element("button", { className: "help", ariaLabel: label, title: label, onclick }, "?");
}
