// What the pointer does over a picture: the read-out beside it, and zooming.

function showReadOut(event, entries) {
  const mostEntries = 12;
  const box = find("#read-out");
  box.replaceChildren(...entries.slice(0, mostEntries));
  if (entries.length > mostEntries) box.append(note(`and ${entries.length - mostEntries} more`));
  box.hidden = entries.length === 0;
  const fitsRight = event.clientX + box.offsetWidth + 30 < innerWidth;
  const left = fitsRight ? event.clientX + 14 : event.clientX - box.offsetWidth - 14;
  box.style.left = `${Math.max(4, left)}px`;
  box.style.top = `${Math.max(4, Math.min(event.clientY + 14, innerHeight - box.offsetHeight - 4))}px`;
}

function hideReadOut() {
  find("#read-out").hidden = true;
}

// `describe(x, y)` gives the read-out's `entries` for that pixel, and `shapes` to draw meanwhile.
function followPointer(picture, steps, [top, bottom], describe, zoom) {
  const overlay = picture.appendChild(svg("g"));
  const pixelOf = (event) => Math.max(steps.left,
    Math.min(steps.right, event.clientX - picture.getBoundingClientRect().left));
  let draggedFrom = null;
  picture.onpointerdown = (event) => {
    if (event.button !== 0) return;
    draggedFrom = pixelOf(event);
    picture.setPointerCapture(event.pointerId);
  };
  picture.onpointermove = (event) => {
    const x = pixelOf(event);
    const { entries, shapes = [] } = describe(x, event.clientY - picture.getBoundingClientRect().top);
    const pointer = draggedFrom === null
      ? svg("path", { class: "cursor", d: `M${x} ${top}V${bottom}` })
      : svg("path", { class: "selection", d: `M${x} ${top}V${bottom}H${draggedFrom}V${top}Z` });
    overlay.replaceChildren(pointer, ...shapes);
    showReadOut(event, entries);
  };
  picture.onpointerup = (event) => {
    const [from, to] = [draggedFrom ?? pixelOf(event), pixelOf(event)].sort((a, b) => a - b);
    draggedFrom = null;
    if (to - from > 5) zoom([Math.floor(steps.step(from)), Math.ceil(steps.step(to))]);
  };
  picture.onpointerleave = () => {
    draggedFrom = null;
    overlay.replaceChildren();
    hideReadOut();
  };
  picture.ondblclick = () => zoom(null);
}
