import { defineConfig } from "vitest/config";

export default defineConfig({
  test: {
    include: ["src/**/*.test.ts", "orms/*.test.mjs"],
    testTimeout: 120_000,
    hookTimeout: 300_000,
    // Several files pack the same folders, and one plants a stale chunk there.
    fileParallelism: false,
    reporters: "dot",
    // Node loads the built packages itself, so their export conditions apply as they do for a user.
    server: { deps: { external: [/\/dist\//] } },
    env: {
      NEXT_TELEMETRY_DISABLED: "1",
      TURBO_TELEMETRY_DISABLED: "1",
      DENO_NO_UPDATE_CHECK: "1",
      DO_NOT_TRACK: "1",
    },
  },
});
