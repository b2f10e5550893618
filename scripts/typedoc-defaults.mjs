// Gives each option's "Default:" a line of its own, with a duration or a size as the number to write.
import { Converter, ReflectionKind } from "typedoc";

const COUNTS = "zero one two three four five six seven eight nine ten".split(" ");
const UNITS = {
  ms: 1,
  s: 1000,
  second: 1000,
  minute: 60_000,
  hour: 3_600_000,
  day: 86_400_000,
  week: 604_800_000,
  KiB: 2 ** 10,
  MiB: 2 ** 20,
  GiB: 2 ** 30,
};
const AMOUNT = new RegExp(`^(an?|${COUNTS.join("|")}|\\d[\\d,.]*) (${Object.keys(UNITS).join("|")})s?\\b`);
const DEFAULT = /\s*\b(Default(?: and \w+)?:) ?([\s\S]*)/;

/** Options that have the same default wherever they appear, so that their comments need not repeat it. */
const SHARED_DEFAULTS = {
  signal: "none",
  scope: "none",
  key: "none",
  waitUntil: "none",
  observer: "none",
  onProgress: "none",
  onHandshake: "none",
  onError: "a log of each kind of error, at most once a minute",
};

function withNumber(text) {
  return text.replace(AMOUNT, (amount, count, unit) => {
    const spelled = /^an?$/.test(count) ? 1 : COUNTS.indexOf(count);
    const number = spelled >= 0 ? spelled : Number(count.replaceAll(",", ""));
    return `${(number * UNITS[unit]).toLocaleString("en-US")} (${amount})`;
  });
}

function showDefault(option) {
  // The comment of an option that is a function can be on its signature.
  const comment = option.comment ?? (option.signatures ?? option.type?.declaration?.signatures)?.[0].comment;
  if (!comment || comment.summary.some(({ text }) => text.includes("**Default"))) return;
  const part = comment.summary.find(({ kind, text }) => kind === "text" && DEFAULT.test(text));
  if (part) {
    const isAmount = /(Ms|Bytes)$/.test(option.name);
    part.text = part.text.replace(
      DEFAULT,
      (_, label, rest) => `\n\n**${label}** ${isAmount ? withNumber(rest) : rest}`,
    );
  } else if (
    option.flags.isOptional &&
    /Options$/.test(option.parent.name) &&
    Object.hasOwn(SHARED_DEFAULTS, option.name)
  ) {
    comment.summary.push({ kind: "text", text: `\n\n**Default:** ${SHARED_DEFAULTS[option.name]}.` });
  }
}

export function load(app) {
  app.converter.on(Converter.EVENT_RESOLVE_END, ({ project }) => {
    for (const option of project.getReflectionsByKind(ReflectionKind.SomeMember)) showDefault(option);
  });
}
