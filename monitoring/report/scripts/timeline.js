"use strict";
// Every rank over time. Only what can be told apart at the present zoom is drawn, so any size stays quick.

class Timeline {
  static MOST_ROWS = 128;
  static COLUMNS = 900;
  static LANES = [[-0.42, 0.12], [0.18, 0.42]];  // what a rank does or waits for, and its collectives

  constructor(data) {
    this.data = data;
    this.unit = data.unit[1];
    this.rowOf = [];
    data.order.forEach((rank, row) => { this.rowOf[rank] = row; });
    const [end, last] = [data.duration / this.unit, data.order.length - 0.5];
    this.across = new Bokeh.Range1d({start: 0, end, bounds: [0, end]});
    this.down = new Bokeh.Range1d({start: last, end: -0.5, bounds: [-0.5, last], min_interval: 1});
    this.bars = new Bokeh.ColumnDataSource({data: this.visibleBars()});
    this.moment = new Bokeh.Span({dimension: "height", line_color: "#1c2126", line_dash: "dashed"});
    for (const range of [this.across, this.down]) range.change.connect(() => this.redrawSoon());
  }

  // Bokeh's objects belong to one plot, so a second one needs its own.
  copy() {
    const copy = new Timeline(this.data);
    for (const range of ["across", "down"]) copy[range].setv({start: this[range].start, end: this[range].end});
    copy.bars.data = copy.visibleBars();
    return copy;
  }

  redrawSoon() {
    clearTimeout(this.timer);
    this.timer = setTimeout(() => { this.bars.data = this.visibleBars(); }, 40);
  }

  // Each column takes the colour of the bar at its middle, and neighbours of one colour join.
  visibleBars() {
    const {lanes, order, kinds} = this.data;
    const bars = {left: [], right: [], top: [], bottom: [], colour: []};
    const firstRow = Math.max(Math.round(this.down.end), 0);
    const lastRow = Math.min(Math.round(this.down.start), order.length - 1);
    const stride = Math.ceil((lastRow - firstRow + 1) / Timeline.MOST_ROWS);
    const width = (this.across.end - this.across.start) / Timeline.COLUMNS;
    const columnOf = seconds => Math.max(Math.round((seconds / this.unit - this.across.start) / width), 0);
    const columns = new Int8Array(Timeline.COLUMNS + 1);
    for (let row = firstRow; row <= lastRow; row += stride) {
      const middle = row + (stride - 1) / 2;
      lanes.forEach((lane, number) => {
        columns.fill(-1);
        for (let bar = lane.first[order[row]]; bar < lane.first[order[row] + 1]; bar++) {
          columns.fill(lane.kind[bar], columnOf(lane.start[bar]), Math.min(columnOf(lane.end[bar]), Timeline.COLUMNS));
        }
        for (let first = 0, next = 1; next <= Timeline.COLUMNS; next++) {
          if (columns[next] === columns[first]) continue;
          if (columns[first] >= 0) {
            bars.left.push(this.across.start + first * width);
            bars.right.push(this.across.start + next * width);
            bars.top.push(middle + stride * Timeline.LANES[number][0]);
            bars.bottom.push(middle + stride * Timeline.LANES[number][1]);
            bars.colour.push(kinds[columns[first]][1]);
          }
          first = next;
        }
      });
    }
    return bars;
  }

  figure(options) {
    const {order, ranks, path, events, iteration} = this.data;
    const plot = Bokeh.Plotting.figure({
      height: Math.min(110 + 30 * order.length, 620), x_range: this.across, y_range: this.down,
      x_axis_label: `time into iteration ${iteration} (${this.data.unit[0]})`, y_axis_label: "rank",
      tools: "reset,box_zoom,pan,xzoom_in,xzoom_out", active_drag: "box_zoom", toolbar_location: "above", ...options,
    });
    plot.toolbar.logo = null;
    plot.ygrid.visible = false;
    plot.yaxis.ticker = new Bokeh.BasicTicker({min_interval: 1, desired_num_ticks: 20, num_minor_ticks: 0});
    plot.yaxis.formatter = new Bokeh.CustomJSTickFormatter({args: {labels: order.map(rank => ranks[rank])}, code: "return `${labels[tick] ?? ''}`"});
    const fields = Object.fromEntries(["left", "right", "top", "bottom"].map(field => [field, {field}]));
    plot.quad({...fields, fill_color: {field: "colour"}, line_color: null, source: this.bars});
    const x = Array.from(path.start).flatMap((start, piece) => [start / this.unit, path.end[piece] / this.unit]);
    const y = Array.from(path.rank).flatMap(rank => Array(2).fill(this.rowOf[rank] - 0.15));
    plot.line({x, y, line_color: "white", line_width: 4});
    plot.line({x, y, line_color: "#c1121f", line_width: 2});
    for (const at of events) plot.add_layout(new Bokeh.Span({dimension: "height", location: at / this.unit, line_dash: "dotted"}));
    plot.add_layout(this.moment);
    return plot;
  }

  legend() {
    const used = new Set(this.data.lanes.flatMap(lane => [...new Set(lane.kind)]));
    return [...this.data.kinds.filter((_, kind) => used.has(kind)), ["critical path", "#c1121f"]];
  }

  setMoment(seconds) { this.moment.location = seconds / this.unit; }

  rankAt(y) { return this.data.order[Math.min(Math.max(Math.round(y), 0), this.data.order.length - 1)]; }

  zoomTo(rank) {
    const [row, rows] = [this.rowOf[rank], this.data.order.length];
    const first = Math.max(Math.min(row - 16, rows - 32), 0);
    this.down.setv({start: Math.min(first + 32, rows) - 0.5, end: first - 0.5});
  }

  *barsAt(lane, rank, seconds) {
    for (let bar = lane.first[rank]; bar < lane.first[rank + 1]; bar++) {
      if (lane.start[bar] <= seconds && seconds < lane.end[bar]) yield bar;
    }
  }

  // A peer beyond the ranks is a switch that reduces.
  nameOf(node) { return node < this.data.ranks.length ? `rank ${this.data.ranks[node]}` : this.data.fabric.names[node]; }

  phrase(lane, rank, bar) {
    const task = this.data.tasks[lane.task[bar]];
    const peer = lane.toPeer[bar] ? this.nameOf(rank + lane.toPeer[bar]) : "";
    return {
      compute: `computes ${task}`,
      communication: `communicates${peer && ` with ${peer}`} in ${task}`,
      waiting: `waits for ${peer} to reach ${task}`,
      switching: `waits for a circuit with ${peer}, for ${task}`,
      software: "is in software, between two tasks",
      idle: `waits as planned, in ${task}`,
      done: `has finished${peer && `, and waits for ${peer} to end the iteration`}`,
    }[this.data.states[lane.state[bar]]];
  }

  describe(rank, seconds) {
    const {lanes: [doing, collectives], path, states} = this.data;
    const [bar] = this.barsAt(doing, rank, seconds);
    if (bar === undefined) return [];
    const period = `from ${timeText(doing.start[bar])} to ${timeText(doing.end[bar])}`;
    const lines = [`At ${timeText(seconds)}, ${this.nameOf(rank)} ${this.phrase(doing, rank, bar)}, ${period}.`];
    const peer = rank + doing.toPeer[bar];
    for (const its of states[doing.state[bar]] === "waiting" ? this.barsAt(doing, peer, seconds) : []) {
      lines.push(`Meanwhile ${this.nameOf(peer)} ${this.phrase(doing, peer, its)}.`);
    }
    const others = [...this.barsAt(collectives, rank, seconds)].filter(each => collectives.task[each] !== doing.task[bar]);
    lines.push(...others.slice(0, 4).map(each => `It also ${this.phrase(collectives, rank, each)}.`));
    const piece = path.end.findIndex(end => seconds < end);
    if (path.rank[piece] === rank) lines.push(`The critical path is here: ${path.causes[path.cause[piece]]}.`);
    return lines;
  }

  linesAt({x, y}) { return this.describe(this.rankAt(y), x * this.unit); }

  *rows() {
    const {lanes, ranks, states, tasks} = this.data;
    const number = value => Number(value.toPrecision(7));
    yield ["rank", "lane", "start_s", "end_s", "state", "task", "peer"];
    for (const [rank, label] of ranks.entries()) {
      for (const [name, lane] of [["state", lanes[0]], ["collectives", lanes[1]]]) {
        for (let bar = lane.first[rank]; bar < lane.first[rank + 1]; bar++) {
          const peer = lane.toPeer[bar] ? ranks[rank + lane.toPeer[bar]] : null;
          yield [label, name, number(lane.start[bar]), number(lane.end[bar]), states[lane.state[bar]], tasks[lane.task[bar]], peer];
        }
      }
    }
  }
}
