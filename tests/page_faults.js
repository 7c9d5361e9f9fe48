// What can be wrong with a page, measured in the browser. Each check returns a description of every fault that it finds.
(check) => {
  const all = (selector, root = document) => [...root.querySelectorAll(selector)];
  const box = (element) => element.getBoundingClientRect();
  const said = (element) => element.textContent.trim().slice(0, 60);
  const labels = (root) => all("svg text", root).filter((text) => said(text));
  const pixels = (text) => parseFloat(getComputedStyle(text).fontSize) * text.getScreenCTM().a;
  const shared = (a, b, start, end) => Math.min(a[end], b[end]) - Math.max(a[start], b[start]);

  // A text's box has blank space above and below its letters, so two boxes may share a fifth of their height.
  const touch = (a, b) =>
    shared(a, b, "left", "right") > 0.5 && shared(a, b, "top", "bottom") > Math.min(a.height, b.height) / 5;

  const drawn = (character, font) => {
    const pen = new OffscreenCanvas(40, 40).getContext("2d");
    pen.font = `24px ${font}`;
    pen.fillText(character, 4, 30);
    return pen.getImageData(0, 0, 40, 40).data.join();
  };

  const checks = {
    overprinted: () =>
      all("svg").flatMap((svg) => {
        const texts = labels(svg), boxes = texts.map(box);
        return texts.flatMap((text, i) =>
          texts.filter((_, j) => j < i && touch(boxes[i], boxes[j])).map((other) => `${said(text)} on ${said(other)}`));
      }),

    cut_label: () =>
      labels().filter((text) => {
        const inner = box(text), outer = box(text.closest("svg"));
        return shared(inner, outer, "left", "right") < inner.width - 1
          || shared(inner, outer, "top", "bottom") < inner.height * 0.8;
      }).map(said),

    // On paper, 8 pixels are 6 points.
    tiny_label: () => labels().filter((text) => pixels(text) < (matchMedia("print").matches ? 8 : 10)).map(said),

    // Unicode has not assigned U+0378, so it is drawn as the box that stands for any character that no font has.
    box_for_a_character: () => {
      const font = getComputedStyle(labels()[0] ?? document.body).fontFamily, missing = drawn("\u0378", font);
      return [...new Set(labels().flatMap((text) => [...text.textContent]))].filter((its) => drawn(its, font) === missing);
    },

    scrolls_sideways: () => (document.documentElement.scrollWidth > innerWidth ? ["the page"] : []),

    cut_column: () =>
      all("table, svg").filter((its) => box(its).right > Math.min(box(its.parentElement).right, innerWidth) + 1).map(said),

    closed_fold: () => all("details > :not(summary, .files)").filter((its) => !its.checkVisibility()).map(said),

    dead_link: () =>
      all("[href]").map((its) => its.getAttribute("href"))
        .filter((target) => !target.startsWith("data:") && !(target[0] === "#" && document.getElementById(target.slice(1)))),
  };
  return checks[check]();
}
