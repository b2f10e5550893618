import type { Options } from "tsup";

export const sharedBuild: Options = {
  format: ["esm", "cjs"],
  target: "es2022",
  dts: true,
  splitting: true,
  removeNodeProtocol: false,
};

/** The build of a provider package. */
export const providerBuild: Options[] = [
  { ...sharedBuild, entry: { index: "src/index.ts", testing: "src/testing/index.ts" } },
  // One self-contained file, so that importing it loads nothing else.
  {
    ...sharedBuild,
    entry: ["src/retry-policy.ts"],
    splitting: false,
    treeshake: true,
    noExternal: ["@hooks/core"],
  },
];
