// A Bottari catch-up over a million rows, with a saved position.
import { getHeapStatistics } from "node:v8";
import { memoryStore } from "@hooks/core";
import { growthRow, inTurn, number, sized } from "../../lib/measure.mjs";
import { catchUpFrom, readRows, serveRows } from "../../lib/rows.mjs";

export default async function () {
  const sizes = [sized(100_000), sized(1_000_000)];
  const peaks = [0, 0];
  async function side(at) {
    const origin = await serveRows(sizes[at], false);
    return () =>
      readRows(catchUpFrom(origin, { store: memoryStore(), name: "bench" }), sizes[at], () => {
        peaks[at] = Math.max(peaks[at], getHeapStatistics().used_heap_size / 1e6);
      });
  }
  const { small, ours } = await inTurn("million-rows", { small: await side(0), ours: await side(1) }, [
    "small",
  ]);
  const label = "Bottari catch-up";
  const [first, second] = peaks.map((peak) => `${number(peak)} MB`);
  return [
    growthRow({ label, per: "per row (rows)", sizes, small, large: ours }),
    { label, per: "peak heap, garbage included", first, second, target: "< 150 MB", met: peaks[1] < 150 },
  ];
}
