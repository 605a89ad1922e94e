/** One measure over a job's rounds. */

import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { rounded } from "./format.ts";

const HEIGHT = 170;
const [LEFT, RIGHT, TOP, BOTTOM] = [52, 14, 10, 24];
const MARKED_POINTS = 40;

/** A null value, such as a loss that overflowed, leaves a gap. */
export type Point = [round: number, value: number | null];

/** Round numbers that span the range in about three steps. */
function ticks(low: number, high: number): number[] {
  const span = Math.max(high - low, Math.abs(high) * 0.01) || 1;
  const unit = 10 ** Math.floor(Math.log10(span / 3));
  const step = unit * ([1, 2, 5].find((factor) => factor * unit >= span / 4) ?? 10);
  const first = Math.floor(low / step);
  const steps = Math.max(Math.ceil(high / step) - first, 1);
  return steps <= 10 ? Array.from({ length: steps + 1 }, (_, at) => (first + at) * step) : [low, high];
}

function useWidth() {
  const element = useRef<HTMLElement>(null);
  const [width, setWidth] = useState(0);
  useLayoutEffect(() => {
    const observer = new ResizeObserver(([entry]) => setWidth(entry?.contentRect.width ?? 0));
    if (element.current) observer.observe(element.current);
    return () => observer.disconnect();
  }, []);
  return [element, width] as const;
}

export function Chart({ title, points, rounds }: { title: string; points: Point[]; rounds: number }) {
  const [element, width] = useWidth();
  const [pointed, setPointed] = useState<number>();
  const known = points.filter((point): point is [number, number] => point[1] !== null);
  const values = known.map(([, value]) => value);
  const levels = ticks(Math.min(...values), Math.max(...values));
  const [low = 0, high = 1] = [levels[0], levels.at(-1)];
  const x = (round: number) => LEFT + (rounds > 1 ? (round - 1) / (rounds - 1) : 0.5) * (width - LEFT - RIGHT);
  const y = (value: number) => HEIGHT - BOTTOM - ((value - low) / (high - low)) * (HEIGHT - TOP - BOTTOM);
  const line = points.map(([round, value], at) =>
    value === null ? "" : `${typeof points[at - 1]?.[1] === "number" ? "L" : "M"}${x(round)} ${y(value)}`,
  );

  const distance = ([round]: Point) => Math.abs(x(round) - (pointed ?? Infinity));
  const [round, value] = points.reduce((best, each) => (distance(each) <= distance(best) ? each : best));
  const reading = `${value === null ? "not finite" : rounded(value)} in round ${round}`;
  const dot = (at: number, level: number, size: number) => <circle cx={x(at)} cy={y(level)} r={size} />;

  return (
    <figure class="chart" ref={element}>
      <figcaption>
        <span>{title}</span> <strong>{reading}</strong>
      </figcaption>
      <svg
        height={HEIGHT}
        role="img"
        aria-label={`${title} by round: ${reading}`}
        onPointerMove={(event) => setPointed(event.clientX - event.currentTarget.getBoundingClientRect().left)}
        onPointerLeave={() => setPointed(undefined)}
      >
        {width > 0 && known.length > 0 && (
          <>
            {levels.map((level) => (
              <>
                <line x1={LEFT} x2={width - RIGHT} y1={y(level)} y2={y(level)} />
                <text x={LEFT - 8} y={y(level) + 4} text-anchor="end">
                  {rounded(level)}
                </text>
              </>
            ))}
            {[...new Set([1, Math.ceil(rounds / 2), rounds])].map((each) => (
              <text x={x(each)} y={HEIGHT - 5} text-anchor="middle">
                {each}
              </text>
            ))}
            <path d={line.join("")} />
            {known.length <= MARKED_POINTS && known.map(([at, level]) => dot(at, level, 2))}
            {value !== null && dot(round, value, 4)}
          </>
        )}
      </svg>
    </figure>
  );
}
