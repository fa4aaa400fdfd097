// A window on a drawing, which scrolls, drags and zooms. The browser keeps its position.

import { h } from "./dom.js";

const [LEAST, FAR, LEGIBLE, MOST, STEP] = [0.03, 0.35, 0.7, 2, 1.25];
const TALLEST = 560;

export function viewport(redraw) {
  let [element, size, zoom] = [];
  const fitting = () => Math.min(1, (element.clientWidth - 1) / size.width, (TALLEST - 1) / size.height);

  /** Keeps the point (`x`, `y`) of the window where it is. */
  function zoomTo(wanted, x = element.clientWidth / 2, y = element.clientHeight / 2) {
    const [before, left, top] = [zoom, element.scrollLeft, element.scrollTop];
    zoom = Math.min(MOST, Math.max(LEAST, wanted));
    redraw();
    element.scrollTo(((left + x) * zoom) / before - x, ((top + y) * zoom) / before - y);
  }

  const actions = [
    ["-", "−", "Zoom out", () => zoomTo(zoom / STEP)],
    ["+", "+", "Zoom in", () => zoomTo(zoom * STEP)],
    ["0", "Fit", "Fit", () => zoomTo(fitting())],
  ];
  const handlers = {
    onkeydown: (event) => void (event.ctrlKey || event.metaKey || actions.find(([key]) => key === event.key)?.[3]()),
    onpointermove(event) {
      if (event.buttons === 1 && event.pointerType === "mouse") element.scrollBy(-event.movementX, -event.movementY);
    },
    onwheel(event) {
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      const { left, top } = element.getBoundingClientRect();
      zoomTo(zoom * Math.exp(-event.deltaY / 300), event.clientX - left, event.clientY - top);
    },
  };

  return {
    buttons: actions.map(([key, said, label, onclick]) => h("button", { "aria-label": label, title: `${label} (${key})`, onclick }, said)),

    /** Brings a point of the drawing to the middle, large enough to read. */
    centre(x, y) {
      if (zoom < LEGIBLE) zoomTo(1);
      element.scrollTo(x * zoom - element.clientWidth / 2, y * zoom - element.clientHeight / 2);
    },

    view({ width, height }, props, drawing, onShown) {
      size = { width, height };
      const mounted = (made) => {
        element = made;
        zoom ??= Math.max(LEGIBLE, fitting());
        redraw();
        onShown();
      };
      const scaled = { viewBox: `0 0 ${width} ${height}`, width: width * (zoom ?? 1), height: height * (zoom ?? 1) };
      const look = { class: zoom < FAR && "far", style: { maxHeight: `${TALLEST}px` } };
      return h("div.viewport", { ...handlers, ...look, mounted }, h("svg", { ...scaled, ...props }, drawing));
    },
  };
}
