// Three planes through the maps that viewer.py packs. Axes are RAS, and left is shown on the left.

const HOT = ["#000004", "#1f0c48", "#550f6d", "#88226a", "#ba3655", "#e35933", "#f98e09", "#f9cb35", "#fcffa4"];
const SIGNED = ["#053061", "#2f79b5", "#a7d0e4", "#f7f7f7", "#f7b799", "#c13639", "#67001f"];
// Each plane: the axis that it cuts, those that run right and up, and the marks on its sides.
const PLANES = [
  { name: "Axial", cut: 2, right: 0, up: 1, marks: ["L", "R"] },
  { name: "Coronal", cut: 1, right: 0, up: 2, marks: ["L", "R"] },
  { name: "Sagittal", cut: 0, right: 1, up: 2, marks: ["P", "A"] },
];

async function unpack(text, ArrayType = Uint8Array) {
  const letters = atob(text);
  const bytes = new Uint8Array(letters.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = letters.charCodeAt(i);
  const stream = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
  const codes = new ArrayType(await new Response(stream).arrayBuffer());
  for (let i = 1; i < codes.length; i++) codes[i] += codes[i - 1];
  return codes;
}

function clamp(value, low, high) {
  return Math.min(Math.max(value, low), high);
}

function colourAt(stops, fraction) {
  const place = clamp(fraction, 0, 1) * (stops.length - 1);
  const below = Math.min(Math.floor(place), stops.length - 2);
  const channel = (stop, at) => parseInt(stops[stop].slice(at, at + 2), 16);
  return [1, 3, 5].map((at) => channel(below, at) * (below + 1 - place) + channel(below + 1, at) * (place - below));
}

async function startViewer(box, content) {
  for (const layer of content.layers) layer.codes = await unpack(layer.codes);
  if (content.background) content.background = await unpack(content.background);
  if (content.regions) content.regions.codes = await unpack(content.regions.codes, Uint16Array);
  new Viewer(box, content).choose(0);
}

class Viewer {
  constructor(box, content) {
    Object.assign(this, content);
    this.shape = this.indices.map((axis) => axis.length);
    this.strides = [1, this.shape[0], this.shape[0] * this.shape[1]];
    this.cursor = this.shape.map((n) => n >> 1);
    const spans = this.indices.map((axis) => axis.at(-1) - axis[0] + 1);
    this.millimetres = spans.map((n, axis) => n * Math.hypot(...this.affine.map((row) => row[axis])));
    this.planes = PLANES.map((plane) => this.makePlane(plane));
    this.bar = html("div", { class: "colour-bar" });
    this.readout = html("output");
    const kept = this.shape.reduce((share, n, axis) => (share * n) / spans[axis], 1);
    const thinned = kept < 1 ? ` To keep this page small it holds ${Math.round(100 * kept)}% of the voxels.` : "";
    const help = `Click or drag to move the cursor; arrow keys step through slices. Values are rounded to about 1% of the first colour range.${thinned}`;
    const planes = html("div", { class: "planes" }, ...this.planes.map((plane) => plane.frame));
    const footer = html("div", { class: "under" }, this.readout, this.bar);
    box.append(this.makeControls(), html("div", { class: "screen" }, planes, footer), html("p", { class: "muted" }, help));
  }

  makeControls() {
    const select = menu("Map", this.layers.map((layer) => layer.name), 0);
    select.onchange = () => this.choose(select.selectedIndex);
    this.limits = ["Lowest colour", "Highest colour"].map((name, end) => {
      const input = html("input", { type: "number", step: "any", "aria-label": name });
      input.oninput = () => {
        const range = this.layer.range.with(end, input.valueAsNumber);
        if (range[0] < range[1]) this.layer.range = range;
        this.draw();
      };
      return input;
    });
    this.opacity = html("input", { type: "range", min: 0, max: 1, step: 0.05, value: 1 });
    this.opacity.oninput = () => this.draw();
    const range = html("label", {}, "Colours from ", this.limits[0], " to ", this.limits[1]);
    return html("div", { class: "controls" }, select, range, this.background ? html("label", {}, "Opacity ", this.opacity) : "");
  }

  makePlane(plane) {
    const { cut, right, up } = plane;
    const canvas = html("canvas", { width: this.shape[right], height: this.shape[up] });
    const cross = html("div", { class: "cross" });
    const marks = plane.marks.map((mark) => html("b", {}, mark));
    const frame = html("div", { class: "plane", tabindex: 0, "aria-label": plane.name }, canvas, cross, ...marks);
    frame.style.flex = `${this.millimetres[right]} 1 0`;
    frame.style.aspectRatio = this.millimetres[right] / this.millimetres[up];
    frame.onpointerdown = frame.onpointermove = (event) => {
      if (event.buttons !== 1) return;
      const edges = canvas.getBoundingClientRect();
      this.move(right, Math.floor(((event.clientX - edges.left) / edges.width) * this.shape[right]));
      this.move(up, Math.floor(((edges.bottom - event.clientY) / edges.height) * this.shape[up]));
      this.draw();
    };
    frame.onkeydown = (event) => {
      const step = { ArrowUp: 1, ArrowRight: 1, ArrowDown: -1, ArrowLeft: -1 }[event.key];
      if (!step) return;
      event.preventDefault();
      this.move(cut, this.cursor[cut] + step);
      this.draw();
    };
    return { ...plane, canvas, cross, frame };
  }

  move(axis, index) {
    this.cursor[axis] = clamp(index, 0, this.shape[axis] - 1);
  }

  choose(index) {
    this.layer = this.layers[index];
    this.limits.forEach((input, end) => (input.value = this.layer.range[end]));
    this.draw();
  }

  draw() {
    const { range: [low, high], levels, signed, quantity, unit } = this.layer;
    const stops = signed ? SIGNED : HOT;
    const colours = levels.map((level) => colourAt(stops, (level - low) / (high - low)));
    for (const plane of this.planes) this.drawPlane(plane, colours);
    const ticks = roundTicks(low, high, 5).map((tick, _, all) =>
      html("span", { style: `left:${(100 * (tick - low)) / (high - low)}%` }, tickLabel(tick, all)),
    );
    this.bar.replaceChildren(
      unit ? `${quantity} (${unit})` : quantity,
      html("div", { style: `background:linear-gradient(to right,${stops})` }, ...ticks),
    );
    this.describeCursor();
  }

  drawPlane({ cut, right, up, canvas, cross }, colours) {
    const { width, height } = canvas;
    const image = new ImageData(width, height);
    const opacity = this.opacity.valueAsNumber;
    for (let row = 0, pixel = 0; row < height; row++) {
      const start = this.cursor[cut] * this.strides[cut] + (height - 1 - row) * this.strides[up];
      for (let column = 0; column < width; column++, pixel += 4) {
        const voxel = start + column * this.strides[right];
        const grey = this.background ? this.background[voxel] : 0;
        const colour = colours[this.layer.codes[voxel] - 1];
        for (let c = 0; c < 3; c++) image.data[pixel + c] = colour ? opacity * colour[c] + (1 - opacity) * grey : grey;
        image.data[pixel + 3] = 255;
      }
    }
    canvas.getContext("2d").putImageData(image, 0, 0);
    cross.style.left = `${(100 * (this.cursor[right] + 0.5)) / width}%`;
    cross.style.top = `${100 - (100 * (this.cursor[up] + 0.5)) / height}%`;
  }

  describeCursor() {
    const { codes, levels, quantity, unit } = this.layer;
    const voxel = this.cursor.reduce((sum, index, axis) => sum + index * this.strides[axis], 0);
    const index = [...this.cursor.map((i, axis) => this.indices[axis][i]), 1];
    const world = this.affine.slice(0, 3).map((row) => row.reduce((sum, entry, i) => sum + entry * index[i], 0));
    const value = codes[voxel] ? `${quantity} ≈ ${shortNumber(levels[codes[voxel] - 1])} ${unit}` : "No value";
    this.readout.replaceChildren(
      html("strong", {}, value),
      html("span", {}, this.regions?.names[this.regions.codes[voxel]] ?? ""),
      html("span", {}, `${world.map((mm) => shortNumber(Math.round(mm), 6)).join(", ")} mm`),
    );
  }
}
