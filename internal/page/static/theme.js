// Colours follow the system until the user switches them, and that choice outlasts a reload.
import { byID } from "./dom.js";

const KEY = "theme";

export function offerThemes() {
  const { dataset } = document.documentElement;
  const saved = localStorage.getItem(KEY);
  if (saved) dataset.theme = saved;
  byID("theme").addEventListener("click", () => {
    const dark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    dataset.theme = dark ? "light" : "dark";
    localStorage.setItem(KEY, dataset.theme);
  });
}
