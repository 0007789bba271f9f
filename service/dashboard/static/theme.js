// A classic script, so that the theme is set before the first paint. It follows the system until the user chooses.
{
  const system = matchMedia("(prefers-color-scheme: dark)");
  const systemTheme = () => (system.matches ? "dark" : "light");
  const other = () => (document.documentElement.dataset.theme === "dark" ? "light" : "dark");

  const apply = () => {
    document.documentElement.dataset.theme = localStorage.getItem("thetahat.theme") ?? systemTheme();
    document.getElementById("theme")?.replaceChildren(other() === "dark" ? "Dark theme" : "Light theme");
    dispatchEvent(new Event("themechange"));
  };

  apply();
  system.addEventListener("change", apply);
  addEventListener("DOMContentLoaded", () => {
    apply();
    document.getElementById("theme").addEventListener("click", () => {
      if (other() === systemTheme()) localStorage.removeItem("thetahat.theme");
      else localStorage.setItem("thetahat.theme", other());
      apply();
    });
  });
}
