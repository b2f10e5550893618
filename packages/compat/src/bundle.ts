import { type BuildOptions, build } from "esbuild";

/** Bundles for a runtime with no Node built-ins, so that reaching one fails the build. */
export async function bundleForEdge(project: string, conditions: string[], options: BuildOptions) {
  const { outputFiles, metafile } = await build({
    ...options,
    absWorkingDir: project,
    bundle: true,
    format: "esm",
    platform: "neutral",
    conditions,
    write: false,
    metafile: true,
    logLevel: "silent",
  });
  return { script: outputFiles[0]?.text ?? "", inputs: Object.keys(metafile.inputs) };
}

/** The export conditions that Wrangler bundles with. */
export const WORKERD = ["workerd", "worker", "browser"];
