// Unpacks the page's data, and shows it.

import { showCharts } from "./charts.js";
import { element } from "./dom.js";
import { showProfile } from "./profile.js";

/** @import { Chart, ProfileData } from "./types" */

/** @returns {Promise<ProfileData | {charts: Chart[]}>} */
function unpack() {
  const text = atob(document.getElementById("data")?.textContent ?? "");
  const bytes = new Uint8Array(text.length).map((_, index) => text.charCodeAt(index));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

const mainElement = /** @type {HTMLElement} */ (document.querySelector("main"));
try {
  const data = await unpack();
  if ("charts" in data) showCharts(data.charts, mainElement);
  else showProfile(data, mainElement);
} catch (error) {
  const advice = "The rest of this page cannot be shown. It needs the whole file, and a browser from 2024 or later.";
  mainElement.append(element("p", { className: "worse", role: "alert" }, `${advice} (${error})`));
}
