import { number } from "./measure.mjs";

// As narrow as a phone, with each bar under its label, so that the text can be read at any width.
const [WIDTH, LEFT, RIGHT, LINE] = [380, 16, 312, 16];
const SHOWN_WIDTH = 480;
const CHARACTERS_IN_A_LINE = 48;
const plain = (text) => text.replaceAll("`", "").replaceAll("&", "&amp;").replaceAll("<", "&lt;");
const text = (x, y, content, attributes = "") =>
  `<text x="${x}" y="${y}" ${attributes}>${plain(content)}</text>`;
const line = (x1, y1, x2, y2, colour, width = 1) =>
  `<path d="M${x1} ${y1}L${x2} ${y2}" stroke="${colour}" stroke-width="${width}"/>`;
const MUTED = 'fill="#59636e"';

const wrap = (content) =>
  content.replaceAll("`", "").match(new RegExp(`\\S.{0,${CHARACTERS_IN_A_LINE - 1}}(?= |$)|\\S+`, "g"));

/** A bar from 1x to each ratio on a scale of doublings, with its range. */
export function chart(rows) {
  const powers = rows.flatMap(({ ratio }) => [ratio.min, ratio.max, 1]).map(Math.log2);
  const [low, high] = [Math.floor(Math.min(...powers) - 0.2), Math.ceil(Math.max(...powers))];
  const x = (ratio) => Math.round(LEFT + ((Math.log2(ratio) - low) / (high - low)) * (RIGHT - LEFT));
  const ticks = Array.from({ length: high - low + 1 }, (_, step) => 2 ** (low + step));
  const parts = [];
  let y = 12;

  function write(content, attributes) {
    for (const each of wrap(content)) {
      y += LINE;
      parts.push(text(LEFT, y, each, attributes));
    }
  }

  function writeScale() {
    y += LINE + 6;
    parts.push(...ticks.map((tick) => text(x(tick), y, `${tick}x`, `${MUTED} text-anchor="middle"`)));
  }

  write("Speed as a multiple of the peer's", 'font-size="16" font-weight="bold"');
  y += 4;
  write(
    "Bar: median, orange where ours is slower. Thin line: range of the rounds. Logarithmic scale.",
    MUTED,
  );
  writeScale();
  for (const { label, peer, ratio } of rows) {
    y += 6;
    write(label);
    write(peer, MUTED);
    y += 16;
    parts.push(
      ...ticks.map((tick) => line(x(tick), y - 10, x(tick), y + 10, tick === 1 ? "#8c959f" : "#e6e9ed")),
      `<rect x="${Math.min(x(1), x(ratio.median))}" y="${y - 7}" width="${Math.abs(x(ratio.median) - x(1))}" height="14" fill="${ratio.median >= 1 ? "#6ea8e6" : "#f0a35e"}"/>`,
      line(x(ratio.min), y, x(ratio.max), y, "#1f2328"),
      text(WIDTH - LEFT, y + 5, `${number(ratio.median)}x`, 'text-anchor="end" font-weight="bold"'),
    );
    y += 8;
  }
  writeScale();
  const height = y + 14;
  return `<svg xmlns="http://www.w3.org/2000/svg" width="${SHOWN_WIDTH}" height="${Math.round((height * SHOWN_WIDTH) / WIDTH)}" viewBox="0 0 ${WIDTH} ${height}" font-family="Helvetica, Arial, sans-serif" font-size="13" fill="#1f2328" role="img">
<title>Speed beside each peer</title>
<rect width="100%" height="100%" fill="#fff"/>
${parts.join("\n")}
</svg>
`;
}
