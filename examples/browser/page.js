import { connect, tensor } from "./syftnode.js";

const byId = (id) => document.getElementById(id);
const pad = byId("pad").getContext("2d", { willReadFrequently: true });
const SIZE = pad.canvas.width;
let model = null;
let latest = 0;

// The part that talks to the node

async function join(link) {
  const node = await connect(link);
  // Any user can publish under any tag, so it matters whose this is.
  model = (await node.search("#digits")).find((found) => found.publisher === "owner");
  if (!model) {
    node.close();
    throw new Error(`the owner of ${node.id} has published no #digits model`);
  }
  node.closed.then(disconnected);
  await classify();
}

async function chancesOf(pixels) {
  const image = tensor(pixels, { shape: [1, 1, 8, 8] });
  return (await model.location.scope(() => model.run(image).softmax(1).get())).data;
}

// The picture

/** The digit as the training data has it: 8 by 8, from 0 to 1, as tall as the square and in its middle. */
function shrink() {
  const { data } = pad.getImageData(0, 0, SIZE, SIZE);
  const grey = Float32Array.from(
    { length: SIZE * SIZE },
    (_, at) => data[4 * at] + data[4 * at + 1] + data[4 * at + 2],
  );
  const paper = grey.toSorted()[grey.length / 2];
  const contrast = grey.reduce((most, value) => Math.max(most, Math.abs(value - paper)), 60);
  const isInk = (x, y) =>
    x >= 0 && x < SIZE && y >= 0 && y < SIZE && Math.abs(grey[y * SIZE + x] - paper) > contrast / 2;
  const all = [...Array(SIZE).keys()];
  const columns = all.filter((x) => all.some((y) => isInk(x, y)));
  const rows = all.filter((y) => all.some((x) => isInk(x, y)));
  if (rows.length === 0) return null;
  const tall = (rows.at(-1) - rows[0] + 1) / 32;
  const wide = Math.max(tall, (columns.at(-1) - columns[0] + 1) / 22);
  const middle = (columns[0] + columns.at(-1)) / 2;
  const inked = (x, y) => isInk(Math.round(middle + (x - 15.5) * wide), Math.floor(rows[0] + (y + 0.5) * tall));
  const pixels = new Float32Array(64);
  const near = [-0.75, 0, 0.75]; // The model learned from a broad pen.
  for (let y = 0; y < 32; y++) {
    for (let x = 0; x < 32; x++) {
      if (near.some((dx) => near.some((dy) => inked(x + dx, y + dy)))) pixels[8 * (y >> 2) + (x >> 2)] += 1 / 16;
    }
  }
  return pixels;
}

function wipe() {
  pad.fillStyle = "white";
  pad.fillRect(0, 0, SIZE, SIZE);
}

function drawTo({ offsetX, offsetY }) {
  pad.lineTo(offsetX, offsetY);
  pad.stroke();
}

async function showFile(file) {
  const picture = await createImageBitmap(file);
  wipe();
  // First stretched, so that the margins take the colour of the picture's own corner.
  pad.drawImage(picture, 0, 0, 1, 1, 0, 0, SIZE, SIZE);
  const scale = SIZE / Math.max(picture.width, picture.height);
  const [width, height] = [scale * picture.width, scale * picture.height];
  pad.drawImage(picture, (SIZE - width) / 2, (SIZE - height) / 2, width, height);
  await classify();
}

// The page

const bars = Array.from({ length: 10 }, (_, digit) => {
  const [row, bar, share] = ["label", "progress", "span"].map((tag) => document.createElement(tag));
  row.append(`${digit}`, bar, share);
  byId("chances").append(row);
  return { bar, share };
});

function say(text, failed = false) {
  byId("status").textContent = text;
  byId("status").classList.toggle("failed", failed);
  byId("join").hidden = model !== null;
}

const complain = (error) => say(`That did not work: ${error.message}.`, true);

function disconnected(error) {
  model = null;
  complain(error);
}

async function classify() {
  const turn = ++latest;
  const pixels = shrink();
  const chances = pixels && model && (await chancesOf(pixels));
  if (turn !== latest) return;
  if (model) say(`Connected to the node “${model.location.id}” as ${model.location.user}.`);
  const ink = Uint8ClampedArray.from({ length: 256 }, (_, at) =>
    at % 4 === 3 ? 255 : 255 * (1 - (pixels?.[at >> 2] ?? 0)),
  );
  byId("sent").getContext("2d").putImageData(new ImageData(ink, 8), 0, 0);
  byId("answer").value = chances ? chances.indexOf(Math.max(...chances)) : "–";
  bars.forEach(({ bar, share }, digit) => {
    bar.value = chances?.[digit] ?? 0;
    share.textContent = chances ? `${Math.round(100 * bar.value)}%` : "";
  });
}

Object.assign(pad, { lineWidth: 24, lineCap: "round", lineJoin: "round" });
pad.canvas.onpointerdown = (event) => {
  pad.canvas.setPointerCapture(event.pointerId);
  pad.beginPath();
  pad.moveTo(event.offsetX, event.offsetY);
  drawTo(event);
};
pad.canvas.onpointermove = (event) => pad.canvas.hasPointerCapture(event.pointerId) && drawTo(event);
pad.canvas.onpointerup = () => classify().catch(complain);
byId("clear").onclick = () => {
  wipe();
  classify();
};
byId("choose").onclick = () => byId("file").click();
byId("file").onchange = ({ target }) => {
  showFile(target.files[0]).catch(complain);
  target.value = "";
};
byId("join").onsubmit = (event) => {
  event.preventDefault();
  join(byId("link").value).catch(disconnected);
};

wipe();
classify();
const link = decodeURIComponent(location.hash.slice(1));
history.replaceState(null, "", location.pathname); // The link holds a token.
if (link) join(link).catch(disconnected);
else say("Paste the link that the node's owner gave you.");
