import { number } from "./measure.mjs";

const [WIDTH, LEFT, RIGHT, TOP, ROW] = [940, 420, 850, 84, 40];
const plain = (text) => text.replaceAll("`", "").replaceAll("&", "&amp;").replaceAll("<", "&lt;");
const text = (x, y, content, attributes = "") =>
  `<text x="${x}" y="${y}" ${attributes}>${plain(content)}</text>`;
const line = (x1, y1, x2, y2, colour, width = 1) =>
  `<path d="M${x1} ${y1}L${x2} ${y2}" stroke="${colour}" stroke-width="${width}"/>`;
const MUTED = 'fill="#59636e" font-size="12"';

/** A bar from 1x to each ratio on a scale of doublings, with its range and its target. */
export function chart(rows) {
  const powers = rows.flatMap(({ ratio, atLeast }) => [ratio.min, ratio.max, atLeast, 1]).map(Math.log2);
  const [low, high] = [Math.floor(Math.min(...powers) - 0.2), Math.ceil(Math.max(...powers))];
  const x = (ratio) => Math.round(LEFT + ((Math.log2(ratio) - low) / (high - low)) * (RIGHT - LEFT));
  const bottom = TOP + rows.length * ROW;
  const grid = Array.from({ length: high - low + 1 }, (_, step) => 2 ** (low + step)).flatMap((ratio) => [
    line(x(ratio), TOP - 4, x(ratio), bottom, ratio === 1 ? "#8c959f" : "#e6e9ed"),
    text(x(ratio), TOP - 10, `${ratio}x`, `${MUTED} text-anchor="middle"`),
  ]);
  const bars = rows.flatMap(({ label, peer, ratio, atLeast, met }, at) => {
    const y = TOP + at * ROW + ROW / 2;
    return [
      text(20, y - 3, label),
      text(20, y + 12, peer, MUTED),
      `<rect x="${Math.min(x(1), x(ratio.median))}" y="${y - 9}" width="${Math.abs(x(ratio.median) - x(1))}" height="18" fill="${met ? "#6ea8e6" : "#f0a35e"}"/>`,
      line(x(ratio.min), y, x(ratio.max), y, "#1f2328"),
      line(x(atLeast), y - 14, x(atLeast), y + 14, "#1f2328", 3),
      text(WIDTH - 20, y + 5, `${number(ratio.median)}x`, 'text-anchor="end" font-weight="bold"'),
    ];
  });
  return `<svg xmlns="http://www.w3.org/2000/svg" width="${WIDTH}" height="${bottom + 16}" viewBox="0 0 ${WIDTH} ${bottom + 16}" font-family="Helvetica, Arial, sans-serif" font-size="13" fill="#1f2328" role="img">
<title>Speed beside each peer, against its target</title>
<rect width="100%" height="100%" fill="#fff"/>
${text(20, 28, "Speed as a multiple of the peer's", 'font-size="16" font-weight="bold"')}
${text(20, 47, "Bar: median, orange where it misses. Thin line: range of the rounds. Upright mark: target. Logarithmic scale.", MUTED)}
${[...grid, ...bars].join("\n")}
</svg>
`;
}
