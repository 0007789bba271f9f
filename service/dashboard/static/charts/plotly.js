// plotly.js is large, so it is fetched only when the first chart is drawn.

import { h } from "../dom.js";

let loading;

export function loadPlotly() {
  loading ??= new Promise((resolve, reject) => {
    const onerror = ({ target }) => {
      target.remove();
      loading = null;
      reject(new Error("plotly.js could not be loaded"));
    };
    document.head.append(h("script", { src: "dashboard/plotly.min.js", onload: resolve, onerror }));
  });
  return loading;
}
