"use strict";
// The fabric at one moment: each link's load, and the circuits, cuts and pauses.

class FabricView {
  static COLOURS = ["#d5dade", "#fcd34d", "#f59e0b", "#dc2626", "#581c87"];  // idle, and then each quarter of the rate
  static LISTED = 4;
  static NAMED_IN_A_ROW = 8;

  constructor(data) {
    this.data = data;
    this.fabric = data.fabric;
    this.gpus = data.ranks.length;
    const {ends} = this.fabric;
    this.links = Array.from({length: ends.length / 2}, (_, link) => [ends[2 * link], ends[2 * link + 1]]);
    this.curves = this.links.map(([a, b]) => this.curve(a, b));
    this.percents = new Uint8Array(ends.length);  // by hop, which starts at ends[hop]
    this.marks = [];
    this.linkSource = new Bokeh.ColumnDataSource({data: {xs: [], ys: [], colour: []}});
    this.markSource = new Bokeh.ColumnDataSource({data: {xs: [], ys: [], colour: []}});
  }

  copy() {
    const copy = new FabricView(this.data);
    copy.setMoment(this.seconds);
    return copy;
  }

  // Links within one row are arcs. A circuit's goes under its GPUs.
  curve(a, b, under = false) {
    const [[x1, y1], [x2, y2]] = [this.fabric.places[a], this.fabric.places[b]];
    const lift = y1 === y2 ? (under ? -4 : 4) * Math.min(0.15 + Math.abs(x2 - x1), 0.6) : 0;
    const steps = Array.from({length: lift ? 13 : 2}, (_, step) => step / (lift ? 12 : 1));
    return {xs: steps.map(t => x1 + (x2 - x1) * t), ys: steps.map(t => y1 + (y2 - y1) * t + lift * t * (1 - t))};
  }

  load(link) { return Math.max(this.percents[2 * link], this.percents[2 * link + 1]); }

  setMoment(seconds) {
    const {edges, hops, percents, marks, conditions} = this.fabric;
    const periods = edges.length - 1;
    const period = Math.min(Math.max(edges.findLastIndex(edge => edge <= seconds), 0), periods - 1);
    this.seconds = seconds;
    hops.forEach((hop, row) => { this.percents[hop] = percents[row * periods + period]; });
    this.marks = [];
    marks.start.forEach((start, mark) => {
      if (start > seconds || seconds >= marks.end[mark]) return;
      const [condition, colour] = conditions[marks.condition[mark]];
      const [a, b] = marks.ends.subarray(2 * mark, 2 * mark + 2);
      this.marks.push({condition, colour, a, b, ...this.curve(a, b, condition.includes("circuit"))});
    });
    const column = (items, key) => items.map(item => item[key]);
    const drawn = [...this.links.keys()].sort((one, other) => this.load(one) - this.load(other))
      .map(link => ({...this.curves[link], colour: FabricView.COLOURS[Math.ceil(this.load(link) / 25)]}));
    for (const [source, items] of [[this.linkSource, drawn], [this.markSource, this.marks]]) {
      source.data = {xs: column(items, "xs"), ys: column(items, "ys"), colour: column(items, "colour")};
    }
  }

  figure(options) {
    const {places, names} = this.fabric;
    const [x, y] = [places.map(place => place[0]), places.map(place => place[1])];
    const isSmall = this.gpus <= 64;
    const plot = Bokeh.Plotting.figure({
      height: 350, x_range: [-0.04, 1.04], y_range: [Math.min(-0.3, ...y) - 0.45, Math.max(...y) + 0.7],
      tools: "reset,box_zoom,pan", active_drag: "box_zoom", toolbar_location: "above", outline_line_color: null, ...options,
    });
    plot.toolbar.logo = null;
    plot.axis.visible = plot.grid.visible = false;
    const lines = {xs: {field: "xs"}, ys: {field: "ys"}, line_color: {field: "colour"}};
    plot.multi_line({...lines, line_width: isSmall ? 2.5 : 1, source: this.linkSource});
    plot.multi_line({...lines, line_width: isSmall ? 3 : 1.5, line_dash: {value: "dashed"}, source: this.markSource});
    plot.scatter({x, y, size: isSmall ? 9 : 3, line_color: null, fill_color: x.map((_, node) => node < this.gpus ? "#0072b2" : "#444")});
    const named = [...Map.groupBy(places.keys(), node => y[node]).values()].flatMap(row => {
      const stride = Math.ceil(row.length / (FabricView.NAMED_IN_A_ROW / (y[row[0]] ? 2 : 1)));
      return row.sort((a, b) => x[a] - x[b]).filter((_, place) => place % stride === 0);
    });
    plot.text({
      x: named.map(node => x[node]), y: named.map(node => y[node]), text: named.map(node => names[node].slice(0, 14)),
      y_offset: named.map(node => y[node] > 0 ? -7 : 20), text_align: "center", text_font_size: "11px",
    });
    return plot;
  }

  legend() {
    const {conditions, marks} = this.fabric;
    const used = new Set(marks.condition);
    const loads = FabricView.COLOURS.map((colour, quarter) => [quarter ? `to ${25 * quarter}%` : "idle", colour]);
    return [...loads, ...conditions.filter((_, condition) => used.has(condition))];
  }

  hopText(hop) {
    const {names, ends} = this.fabric;
    return `${names[ends[hop]]} → ${names[ends[hop ^ 1]]}: ${this.percents[hop]}%`;
  }

  summary() {
    const {names, hops, source} = this.fabric;
    const some = items => items.slice(0, FabricView.LISTED).join("; ") + (items.length > FabricView.LISTED ? `; and ${items.length - FabricView.LISTED} more` : "");
    const busy = [...hops].filter(hop => this.percents[hop]).sort((one, other) => this.percents[other] - this.percents[one]);
    const lines = [busy.length ? `The busiest links: ${some(busy.map(hop => this.hopText(hop)))}.` : "No link carries anything."];
    for (const [condition, marks] of Map.groupBy(this.marks, mark => mark.condition)) {
      const pairs = marks.map(({a, b}) => `${names[a]} ${condition === "paused" ? "→" : "–"} ${names[b]}`);
      lines.push(`${condition[0].toUpperCase()}${condition.slice(1)}: ${some(pairs)}.`);
    }
    return [...lines, source];
  }

  linesAt(place) {
    const {x_scale, y_scale} = this.view.frame;
    const pixels = (x, y) => [x_scale.compute(x) - x_scale.compute(place.x), y_scale.compute(y) - y_scale.compute(place.y)];
    const distance = ({xs, ys}) => Math.min(...xs.slice(1).map((_, step) => {
      const [[x1, y1], [x2, y2]] = [pixels(xs[step], ys[step]), pixels(xs[step + 1], ys[step + 1])];
      const along = Math.min(Math.max((x1 * (x1 - x2) + y1 * (y1 - y2)) / ((x2 - x1) ** 2 + (y2 - y1) ** 2 || 1), 0), 1);
      return Math.hypot(x1 + along * (x2 - x1), y1 + along * (y2 - y1));
    }));
    const nearest = distances => distances.reduce((best, each, index) => each < (distances[best] ?? 6) ? index : best, -1);
    const {names, places} = this.fabric;
    const node = nearest(places.map(([x, y]) => Math.hypot(...pixels(x, y))));
    if (node >= 0) return [names[node]];
    const link = nearest(this.curves.map(distance));
    const mark = this.marks[nearest(this.marks.map(distance))];
    return [
      ...(link < 0 ? [] : [this.hopText(2 * link), this.hopText(2 * link + 1)]),
      ...(mark ? [`${names[mark.a]} – ${names[mark.b]}: ${mark.condition}`] : []),
    ];
  }

  *rows() {
    const {names, ends} = this.fabric;
    yield ["time_s", "src", "dst", "utilisation", "condition"];
    for (const [hop, percent] of this.percents.entries()) yield [this.seconds, names[ends[hop]], names[ends[hop ^ 1]], percent / 100, null];
    for (const {a, b, condition} of this.marks) yield [this.seconds, names[a], names[b], null, condition];
  }
}
