// Line icons on a grid of 24.

import { el, svg } from "./dom.js";

const RING = "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18z";
const PATHS = {
  back: "M14 6l-6 6 6 6",
  check: "M5 12.5l4.5 4.5L19 7.5",
  chip: "M6 6h12v12H6zM10 10h4v4h-4zM9 3v3M15 3v3M9 18v3M15 18v3M3 9h3M3 15h3M18 9h3M18 15h3",
  clock: `${RING}M12 7.5V12l3 2`,
  close: "M6 6l12 12M18 6L6 18",
  down: "M6 9.5l6 6 6-6",
  download: "M12 4v11M7.5 11l4.5 4.5 4.5-4.5M5 20h14",
  edit: "M4.5 19.5l1-4.5L16 4.5 19.5 8 9 18.5zM13.5 7l3.5 3.5",
  error: `${RING}M12 7.5v5M12 16.2v.1`,
  expand: "M4.5 9V4.5H9M15 4.5h4.5V9M19.5 15v4.5H15M9 19.5H4.5V15",
  folder: "M3.5 5.5h6l2 2.5h9v10.5h-17z",
  info: `${RING}M12 11.5v5M12 7.8v.1`,
  lock: "M5.5 10.5h13V20h-13zM8.5 10.5v-3a3.5 3.5 0 0 1 7 0v3",
  microphone: "M9 6.5a3 3 0 0 1 6 0v5a3 3 0 0 1-6 0zM5.5 11.5a6.5 6.5 0 0 0 13 0M12 18v3",
  pause: "M7 5.5h2.5v13H7zM14.5 5.5H17v13h-2.5z",
  person: "M12 4a4 4 0 1 0 0 8 4 4 0 0 0 0-8zM4.5 20c1-6.5 14-6.5 15 0",
  play: "M8.5 5.5v13l10-6.5z",
  replace: "M4.5 8.5h14M15 5l3.5 3.5L15 12M19.5 15.5h-14M9 12l-3.5 3.5L9 19",
  retry: "M5 12a7 7 0 1 0 2.4-5.3L4.5 9.5M4.5 4.5v5h5",
  search: "M11 4.5a6.5 6.5 0 1 0 0 13 6.5 6.5 0 0 0 0-13zM16 16l4 4",
  sound: "M4 10.5v3M8 7v10M12 4v16M16 8.5v7M20 10.5v3",
  square: "M7 7h10v10H7z",
  stop: `${RING}M5.7 5.7l12.6 12.6`,
  subtitles: "M3.5 5.5h17v13h-17zM7 12h2M12 12h5M7 15h6M16 15h1",
  text: "M4.5 6.5h15M4.5 12h15M4.5 17.5h9",
  trash: "M4.5 7h15M9.5 7V4.5h5V7M6.5 7l1 13h9l1-13M10.3 11v5M13.7 11v5",
  undo: "M9 5L4.5 9.5 9 14M4.5 9.5h10a5 5 0 0 1 0 10H11",
  up: "M6 14.5l6-6 6 6",
  upload: "M12 16V5M7.5 9L12 4.5 16.5 9M5 20h14",
  video: "M3.5 6.5h12v11h-12zM15.5 10.5l5-3v9l-5-3",
  warning: "M12 4L2.5 20h19zM12 10.5v4M12 17.2v.1",
};

export function icon(name) {
  const attributes = { class: `icon icon-${name}`, viewBox: "0 0 24 24", "aria-hidden": "true" };
  return svg("svg", attributes, svg("path", { d: PATHS[name] }));
}

export function iconButton(name, label, onclick) {
  const attributes = { class: "button quiet square", type: "button", title: label, onclick };
  return el("button", { ...attributes, "aria-label": label }, icon(name));
}
