// Names each module by the path that users import, and each guide by its heading.
import { Converter, ReflectionKind } from "typedoc";

export function load(app) {
  app.converter.on(Converter.EVENT_RESOLVE_BEGIN, ({ project }) => {
    for (const module of project.getChildrenByKind(ReflectionKind.Module)) {
      module.name = `@hooks/${module.name.replace(/\/(src|stores|adapters)\b/g, "")}`;
      if (!module.comment?.getTag("@example")) app.logger.error(`${module.name} has no example.`);
    }
    project.children.sort((a, b) => a.name.localeCompare(b.name));
    for (const guide of project.documents) guide.name = /^# (.+)/.exec(guide.content[0].text)[1];
  });
}
