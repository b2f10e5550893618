import * as z from "zod";

// Building a schema costs import time, so every schema shares these.
export const text = z.string();
export const texts = z.array(text);
export const textOrNull = text.nullable();
export const optionalText = text.optional();
export const optionalTexts = texts.optional();
export const maybeText = textOrNull.optional();
