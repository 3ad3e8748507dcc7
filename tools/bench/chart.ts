import type { Comparison } from "./report.ts";

const [WIDTH, LEFT, TOP, ROW] = [720, 270, 56, 30];

/** An SVG of Warren's throughput as a multiple of the expert's amqplib. */
export function chart(comparisons: Comparison[]): string {
  const rates = comparisons.flatMap(({ label, metric, overExpert: ratio }) =>
    metric === "rate" && ratio !== undefined ? [{ label, ratio }] : []
  );
  const scale = (WIDTH - LEFT - 30) / Math.max(1, ...rates.map(({ ratio }) => ratio));
  const bottom = TOP + rates.length * ROW;
  const bars = rates.map(({ label, ratio }, i) => {
    const [y, width] = [TOP + i * ROW, Math.round(ratio * scale)];
    return `<text x="${LEFT - 12}" y="${y + 17}" text-anchor="end">${
      label.replace(/, [a-z/]+$|`/g, "")
    }</text>
  <rect x="${LEFT}" y="${y}" width="${width}" height="24" rx="3" fill="#b45309" />
  <text x="${LEFT + 10}" y="${y + 17}" font-weight="bold" fill="#fff">${ratio.toFixed(2)}×</text>`;
  });
  const peer = LEFT + Math.round(scale);
  return `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${WIDTH} ${
    bottom + 30
  }" font-family="sans-serif" font-size="14" fill="#222">
  <rect width="100%" height="100%" fill="#fff" />
  <text x="20" y="30" font-size="16" font-weight="bold">Warren's messages a second, over expert amqplib's</text>
  ${bars.join("\n  ")}
  <path d="M${peer} ${TOP - 8}V${bottom}" stroke="#222" stroke-dasharray="4 3" />
  <text x="${peer}" y="${bottom + 18}" text-anchor="middle">expert amqplib</text>
</svg>
`;
}
