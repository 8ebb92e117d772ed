"use strict";
// Joins the timeline, the fabric and their controls. explorer.py gives the data. Names go in as text, never as markup.

async function unpacked(base64) {
  const packed = await fetch(`data:application/gzip;base64,${base64}`);
  return new Response(packed.body.pipeThrough(new DecompressionStream("gzip")));
}

async function withArrays(value) {
  if (value === null || typeof value !== "object") return value;
  if (value.array) return new globalThis[value.array](await (await unpacked(value.data)).arrayBuffer());
  await Promise.all(Object.keys(value).filter(key => typeof value[key] === "object").map(async key => {
    value[key] = await withArrays(value[key]);
  }));
  return value;
}

let bokehLoaded;
function loadBokeh() {
  bokehLoaded ??= unpacked(document.getElementById("bokeh").textContent).then(each => each.text()).then(textContent => {
    document.head.append(Object.assign(document.createElement("script"), {textContent}));
    Bokeh.logger.set_level("warn");
  });
  return bokehLoaded;
}

function timeText(seconds) {
  const [unit, size] = [["s", 1], ["ms", 1e-3], ["µs", 1e-6]].find(([, least]) => seconds >= least) ?? ["ns", 1e-9];
  return `${Number((seconds / size).toPrecision(4))} ${unit}`;
}

function csvText(rows) {
  const cell = value => typeof value === "string" ? `"${value.replace(/^[=+\-@\t\r]/, "'$&").replaceAll('"', '""')}"` : value;
  return Array.from(rows, row => row.map(cell).join(",")).join("\r\n") + "\r\n";
}

function showLines(element, lines) {
  element.replaceChildren(...lines.map(textContent => Object.assign(document.createElement("div"), {textContent})));
}

// Calls `act` with the pointer's place on the plot's axes, or with null where it is outside them.
function onPointer(view, element, type, act) {
  element.addEventListener(type, event => {
    const box = view.el.getBoundingClientRect();
    const [x, y] = [event.clientX - box.left, event.clientY - box.top];
    const {bbox, x_scale, y_scale} = view.frame;
    act(bbox.contains(x, y) ? {x: x_scale.invert(x), y: y_scale.invert(y)} : null, event);
  });
}

function addTooltip(view, element, tooltip, linesAt) {
  onPointer(view, element, "pointermove", (place, event) => {
    const lines = place ? linesAt(place) : [];
    showLines(tooltip, lines);
    tooltip.hidden = !lines.length;
    tooltip.style.left = `${Math.max(Math.min(event.clientX + 14, innerWidth - tooltip.offsetWidth - 20), 0)}px`;
    tooltip.style.top = `${event.clientY + 16}px`;
  });
  element.addEventListener("pointerleave", () => { tooltip.hidden = true; });
}

// Draws a plot again as vectors, out of sight, to save it.
async function svgOf(drawing, width) {
  const holder = document.body.appendChild(document.createElement("div"));
  holder.style.cssText = "position: fixed; top: 0; left: 0; visibility: hidden";
  const view = await Bokeh.Plotting.show(drawing.copy().figure({output_backend: "svg", width, sizing_mode: "fixed", toolbar_location: null}), holder);
  await view.ready;
  const text = view.export("svg").ctx.get_serialized_svg(true);
  view.remove();
  holder.remove();
  return text;
}

async function explore(section) {
  const part = name => section.querySelector(`.${name}`);
  const [data] = await Promise.all([withArrays(JSON.parse(part("data").textContent)), loadBokeh()]);
  const [, unitSeconds] = data.unit;
  const [moment, rankInput] = [part("moment"), part("rank")];
  const drawings = {timeline: new Timeline(data), fabric: new FabricView(data)};
  const {timeline, fabric} = drawings;
  let rank = data.order[0];

  function update() {
    const seconds = moment.valueAsNumber * unitSeconds;
    timeline.setMoment(seconds);
    fabric.setMoment(seconds);
    showLines(part("doing"), timeline.describe(rank, seconds));
    showLines(part("busiest"), fabric.summary());
  }

  for (const [name, drawing] of Object.entries(drawings)) {
    const figure = section.querySelector(`[data-plot=${name}]`);
    const holder = figure.querySelector(".canvas");
    holder.replaceChildren();
    drawing.view = await Bokeh.Plotting.show(drawing.figure({sizing_mode: "stretch_width"}), holder);
    addTooltip(drawing.view, holder, part("tooltip"), place => drawing.linesAt(place));
    figure.querySelector(".as-svg").onclick = async () => saveFile(`${name}.svg`, "image/svg+xml", await svgOf(drawing, 900));
    figure.querySelector(".as-csv").onclick = () => saveFile(`${name}.csv`, "text/csv", csvText(drawing.rows()));
    for (const [title, colour] of drawing.legend()) {
      const key = figure.querySelector(".legend").appendChild(document.createElement("span"));
      key.style.borderColor = colour;
      key.textContent = title;
    }
  }
  onPointer(timeline.view, section.querySelector("[data-plot=timeline] .canvas"), "click", place => {
    if (!place) return;
    rank = timeline.rankAt(place.y);
    rankInput.value = data.ranks[rank];
    moment.value = Number(place.x.toPrecision(5));
    part("slider").value = place.x;
    update();
  });
  for (const [input, other] of [[moment, part("slider")], [part("slider"), moment]]) {
    Object.assign(input, {min: 0, max: data.duration / unitSeconds, step: "any"});
    input.value = Number((data.duration / unitSeconds / 2).toPrecision(3));
    input.oninput = () => {
      if (Number.isNaN(input.valueAsNumber)) return;
      other.value = Number(input.valueAsNumber.toPrecision(5));
      update();
    };
  }
  rankInput.value = data.ranks[rank];
  rankInput.oninput = () => {
    const chosen = data.ranks.indexOf(rankInput.valueAsNumber);
    if (chosen < 0) return showLines(part("doing"), [`The timeline has no rank ${rankInput.value}.`]);
    rank = chosen;
    timeline.zoomTo(rank);
    update();
  };
  update();
  await Promise.all([timeline.view.ready, fabric.view.ready]);
  section.drawings = drawings;
  section.classList.add("ready");
}

// A page of many runs draws each as it comes near.
const nearby = new IntersectionObserver(entries => {
  for (const {target} of entries.filter(entry => entry.isIntersecting)) {
    nearby.unobserve(target);
    explore(target);
  }
}, {rootMargin: "15000px"});
document.querySelectorAll(".explorer").forEach(section => nearby.observe(section));
