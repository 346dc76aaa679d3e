// Runs first in a report, inside a frame, and tells the outer page what a reader would get.
const errors = [];
const tell = (seen) => (parent.document.querySelector("output").textContent = encodeURIComponent(JSON.stringify(seen)));
addEventListener("error", (event) => {
  errors.push(`line ${event.lineno}: ${event.message}`);
  tell({ errors });
});
addEventListener("securitypolicyviolation", (event) => errors.push(`fetched ${event.blockedURI}`));

function hover(plot) {
  const over = plot.querySelector(".u-over");
  over.scrollIntoView();
  dispatchEvent(new Event("scroll"));
  const { left, top, width, height } = over.getBoundingClientRect();
  over.dispatchEvent(new MouseEvent("mouseenter"));
  over.dispatchEvent(new MouseEvent("mousemove", { clientX: left + width / 2, clientY: top + height / 20 }));
  return [...document.querySelector(".tip").children].map((line) => line.textContent);
}

// Axes and labels are grey, so a coloured pixel is data. Faults are coloured too, but lie further right.
function hasData(canvas) {
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width * 0.55, canvas.height);
  const coloured = (...channels) => Math.max(...channels) - Math.min(...channels) > 60;
  return data.some((red, n) => n % 4 === 0 && data[n + 3] > 200 && coloured(red, data[n + 1], data[n + 2]));
}

addEventListener("load", () => {
  const plots = [...document.querySelectorAll(".plot")];
  const seen = {
    plots: plots.length,
    blank: plots.filter((plot) => !hasData(plot.querySelector("canvas"))).map((plot) => plot.ariaLabel),
    pool: [...document.querySelectorAll("#pool .plot")].map(hover),
    bars: [...document.querySelectorAll("#bars .plot")].map(hover),
    overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
    background: getComputedStyle(document.body).backgroundColor,
    injected: "injected" in window,
    text: document.querySelector("main").innerText,
    errors,
  };
  tell(seen);
});
