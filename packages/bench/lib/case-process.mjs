import { answerWith } from "./child.mjs";
import { printProfiles } from "./profile.mjs";

answerWith(async (url) => {
  const rows = await (await import(url)).default();
  printProfiles();
  return rows;
});
