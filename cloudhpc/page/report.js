const REACH = 14; // screen pixels from the pointer to a patch
const buttons = [...document.querySelectorAll("nav button")];
const canvas = document.getElementById("map");
const points = canvas && JSON.parse(document.getElementById("points").textContent);
const places = canvas && fitted(points.x, points.y, canvas.width);

function fitted(x, y, size) {
  const [[left, right], [bottom, top]] = [x, y].map((values) => [Math.min(...values), Math.max(...values)]);
  const scale = (0.95 * size) / Math.max(right - left, top - bottom);
  return x.map((_, i) => [size / 2 + scale * (x[i] - (left + right) / 2), size / 2 - scale * (y[i] - (bottom + top) / 2)]);
}

function showClass() {
  const picked = buttons.find((button) => `#${button.dataset.label}` === location.hash) ?? buttons[0];
  for (const button of buttons) button.ariaPressed = button === picked;
  for (const article of document.querySelectorAll("article")) article.hidden = article.dataset.label !== picked.dataset.label;
  if (canvas) drawMap(Number(picked.dataset.label));
}

function drawMap(picked) {
  const pen = canvas.getContext("2d");
  const radius = Math.max(3, Math.min(9, 250 / Math.sqrt(places.length)));
  pen.clearRect(0, 0, canvas.width, canvas.height);
  places.forEach(([x, y], i) => {
    pen.globalAlpha = points.label[i] === picked ? 1 : 0.35;
    pen.fillStyle = points.colours[points.label[i]];
    pen.beginPath();
    pen.arc(x, y, radius, 0, 2 * Math.PI);
    pen.fill();
  });
}

function patchUnder(event) {
  const scale = canvas.clientWidth / canvas.width;
  const distances = places.map(([x, y]) => Math.hypot(x * scale - event.offsetX, y * scale - event.offsetY));
  const least = Math.min(...distances);
  return least <= REACH ? distances.indexOf(least) : null;
}

function showPatch(event) {
  const i = patchUnder(event);
  const tip = document.getElementById("tip");
  tip.hidden = i === null;
  if (tip.hidden) return;
  const { across, side } = points;
  const picture = tip.querySelector("canvas");
  const tile = [(i % across) * side, Math.floor(i / across) * side, side, side];
  picture.getContext("2d").drawImage(document.getElementById("sheet"), ...tile, 0, 0, picture.width, picture.height);
  const lines = [`Class ${points.label[i]}, patch ${points.patch[i]}`, points.time[i], points.place[i], points.granule[i]];
  tip.querySelector("p").textContent = lines.filter(Boolean).join("\n");
  tip.style.left = `${Math.min(event.clientX + 16, innerWidth - tip.offsetWidth)}px`;
  tip.style.top = `${Math.min(event.clientY + 16, innerHeight - tip.offsetHeight)}px`;
}

for (const button of buttons) button.addEventListener("click", () => (location.hash = button.dataset.label));
canvas?.addEventListener("pointermove", showPatch);
canvas?.addEventListener("pointerleave", () => (document.getElementById("tip").hidden = true));
canvas?.addEventListener("click", (event) => {
  const i = patchUnder(event);
  if (i !== null) location.hash = points.label[i];
});
addEventListener("hashchange", showClass);
showClass();
