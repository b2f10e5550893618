// Lets search find what is not the name of an export: a guide's sections, error codes and event types.
import { Converter, DocumentReflection, IndexEvent, ReflectionKind } from "typedoc";

/** TypeDoc leaves a heading's code out of its anchor, where GitHub keeps it. As plain text, both agree. */
function unquoteHeadings(guide) {
  let line = "";
  guide.content = guide.content.map((part) => {
    const isInHeading = part.kind === "code" && /^#+ /.test(line);
    line = (line + part.text).split("\n").at(-1);
    return isInHeading ? { kind: "text", text: part.text.replaceAll("`", "") } : part;
  });
}

/** A guide's sections, each with the anchor of its heading. The first is the text under the title. */
function sectionsOf(guide) {
  const sections = [{ text: "" }];
  const markdown = guide.content.map(({ text }) => text).join("");
  for (const [block] of markdown.matchAll(/^```[\s\S]*?^```|^.+/gm)) {
    const title = /^#{2,} (.+)/.exec(block)?.[1];
    const anchor = title
      ?.toLowerCase()
      .replace(/[^\w -]/g, "")
      .replace(/[ -]+/g, "-");
    if (title) sections.push({ title, anchor, text: "" });
    else sections.at(-1).text += `${block}\n`;
  }
  return sections;
}

/** The codes in the first column of a section's tables. */
function codesIn({ text }) {
  const cells = text.match(/^\|[^|]+/gm) ?? [];
  return cells.flatMap((cell) => cell.match(/(?<=`)[a-z_]+(?=`)/g) ?? []);
}

/** The event type that an interface describes, such as `consent.revoked`. */
function eventTypeOf(declaration) {
  const value = declaration.getChildByName(["type"])?.type?.value;
  return typeof value === "string" && value.includes(".") ? value : undefined;
}

export function load(app) {
  app.converter.on(Converter.EVENT_CREATE_DOCUMENT, (_context, guide) => unquoteHeadings(guide));
  app.renderer.on(IndexEvent.PREPARE_INDEX, (index) => {
    const { router } = app.renderer;

    /** Adds a result that leads into the page of `parent`. */
    function add(name, parent, anchor, text = "") {
      const result = new DocumentReflection(name, parent, [{ kind: "text", text }], {});
      router.fullUrls.set(result, router.getFullUrl(parent) + (anchor ? `#${anchor}` : ""));
      index.searchResults.push(result);
      index.searchFields.push({ document: text });
    }

    for (const page of [...index.searchResults]) {
      if (page.isDocument()) {
        const [opening, ...sections] = sectionsOf(page);
        index.searchFields[index.searchResults.indexOf(page)].document = opening.text;
        for (const section of sections) {
          add(section.title, page, section.anchor, section.text);
          if (page.name === "Error codes")
            for (const code of codesIn(section)) add(code, page, section.anchor);
        }
      } else if (page.kindOf(ReflectionKind.Interface) && eventTypeOf(page)) {
        add(eventTypeOf(page), page);
      }
    }
  });
}
