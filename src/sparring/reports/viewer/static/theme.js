// Light or dark: the system's choice, until the user makes one.

const root = document.documentElement;

// A report on a CI site may be denied storage.
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

export function restoreTheme() {
  root.style.colorScheme = withStorage((storage) => storage.getItem("sparring-theme")) ?? "";
}

export function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (root.style.colorScheme || system) === "dark" ? "light" : "dark";
  root.style.colorScheme = next === system ? "" : next;
  withStorage((storage) => storage.setItem("sparring-theme", root.style.colorScheme));
}
