// Shows each retry policy's values, and leads from each event to the fields that all events have.
import { inspect } from "node:util";
import { bottariRetryPolicy } from "@hooks/bottari/retry-policy";
import { finchnodeRetryPolicy } from "@hooks/finchnode/retry-policy";
import { Converter, ReflectionKind } from "typedoc";

const POLICIES = new Map(Object.entries({ bottariRetryPolicy, finchnodeRetryPolicy }));

function showValue(variable) {
  // TypeDoc's stand-in for any value that is not a literal.
  if (variable.defaultValue === "...") variable.defaultValue = undefined;
  const policy = POLICIES.get(variable.name);
  if (!policy) return;
  const value = inspect(policy, { depth: null, numericSeparator: true }).replaceAll("'", '"');
  variable.comment.summary.push(
    { kind: "text", text: "\n\n" },
    { kind: "code", text: `\`\`\`js\n${value}\n\`\`\`` },
  );
}

function linkCommonFields(events, target) {
  for (const { comment } of events) {
    comment.summary.push(
      { kind: "text", text: "\n\nThe event also has the " },
      { kind: "inline-tag", tag: "@link", text: "common fields", target },
      { kind: "text", text: "." },
    );
  }
}

export function load(app) {
  app.converter.on(Converter.EVENT_RESOLVE_END, ({ project }) => {
    for (const variable of project.getReflectionsByKind(ReflectionKind.Variable)) showValue(variable);

    const interfaces = project.getReflectionsByKind(ReflectionKind.Interface);
    const named = (name) => interfaces.find((each) => each.name === name);
    const envelope = named("EventEnvelope");
    linkCommonFields(
      interfaces.filter(({ extendedTypes = [] }) =>
        extendedTypes.some(({ reflection }) => reflection === envelope),
      ),
      envelope,
    );
    const bottariEvents = named("BottariEventData").children;
    const bottariData = new Set(bottariEvents.map(({ type }) => type.reflection));
    linkCommonFields([...bottariEvents, ...bottariData], named("BottariEventOf"));
  });
}
