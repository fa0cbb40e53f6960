// Python's answers, shown beside the control that asked, and the files that a view hands over.

const MESSAGE_MILLISECONDS = 6000;
const PICTURE_SCALE = 3;

// One answer at a time. A refusal or a question stays until the next click or Escape.
function answerBox(view) {
  const box = view.appendChild(element("div", { className: "answer", popover: "auto" }));
  let timer;
  const close = () => box.matches(":popover-open") && box.hidePopover();
  view.addEventListener("wheel", ({ target }) => box.contains(target) || close(), { passive: true });

  function open(role, place, ...children) {
    clearTimeout(timer);
    box.role = role;
    box.replaceChildren(...children);
    if (!box.checkVisibility() && box.isConnected) box.showPopover();
    const below = place.bottom + 6 + box.offsetHeight <= innerHeight;
    box.style.top = `${Math.max(4, below ? place.bottom + 6 : place.top - 6 - box.offsetHeight)}px`;
    box.style.left = "0";
    const { right } = rootOf(view).getBoundingClientRect();
    box.style.left = `${Math.max(4, Math.min(place.left, right - box.offsetWidth - 8))}px`;
  }

  function show({ error, text, question }, place, agreed) {
    if (error) return open("alert", place, error);
    if (text) {
      open("log", place, text);
      timer = setTimeout(close, MESSAGE_MILLISECONDS);
    } else if (question) {
      const no = element("button", { onclick: close }, "Cancel");
      const yes = element("button", { className: "main", onclick: () => (close(), agreed(question.do)) }, question.yes);
      open("alertdialog", place, question.text, element("div", { className: "bar" }, no, yes));
      no.focus({ preventScroll: true });
    }
  }
  return { show, close };
}

function saveFile(name, blob) {
  const href = URL.createObjectURL(blob);
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 10000);
}

// A figure with its legend, drawn away from the page, where the stylesheet falls back on dark ink and white paper.
async function saveFigure(figure, css) {
  const margin = 12;
  const [width, height] = [figure.offsetWidth, figure.offsetHeight].map((length) => length + 2 * margin);
  const copy = figure.cloneNode(true);
  copy.style.cssText += `width:${figure.offsetWidth}px;height:${figure.offsetHeight}px;margin:0`;
  for (const button of copy.querySelectorAll(".download")) button.remove();
  const paper = element("div", { className: "gemmlab" }, element("style", {}, css), copy);
  paper.style.cssText = `padding:${margin}px;font-family:${getComputedStyle(figure).fontFamily}`;
  const inside = `<foreignObject width="100%" height="100%">${new XMLSerializer().serializeToString(paper)}</foreignObject>`;
  const svg = `<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${height}">${inside}</svg>`;
  const image = element("img", { src: `data:image/svg+xml,${encodeURIComponent(svg)}` });
  await image.decode();
  const canvas = element("canvas", { width: width * PICTURE_SCALE, height: height * PICTURE_SCALE });
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  canvas.toBlob((blob) => saveFile(`${figure.dataset.figure}.png`, blob));
}
