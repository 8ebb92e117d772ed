"use strict";
// What every page does: it saves plots, and says where something is wider than the window.

function saveFile(name, type, text) {
  const link = Object.assign(document.createElement("a"), {download: name});
  link.href = URL.createObjectURL(new Blob([text], {type}));
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

for (const button of document.querySelectorAll("button.save-svg")) {
  button.onclick = () => {
    const svg = button.closest("figure").querySelector("svg").cloneNode(true);
    svg.removeAttribute("style");
    saveFile(`${svg.dataset.plot}.svg`, "image/svg+xml", new XMLSerializer().serializeToString(svg));
  };
}

for (const scroller of document.querySelectorAll("table, .scroll")) {
  const hint = Object.assign(document.createElement("div"), {className: "more", textContent: "Scroll sideways for more →"});
  hint.hidden = true;
  scroller.before(hint);
  new ResizeObserver(() => { hint.hidden = scroller.scrollWidth <= scroller.clientWidth + 1; }).observe(scroller);
}
