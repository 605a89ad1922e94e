/** Numbers, sizes and times, as people read them. */

export const whole = (count: number): string => count.toLocaleString("en");

export const counted = (count: number, noun: string): string => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

/** To four significant digits. */
export function rounded(value: number): string {
  const short = Number(value.toPrecision(4));
  return short !== 0 && (Math.abs(short) < 1e-3 || Math.abs(short) >= 1e6) ? short.toExponential() : String(short);
}

export function bytes(size: number | null): string {
  if (size === null) return "unknown";
  const power = Math.min(Math.floor(Math.log2(Math.max(size, 1)) / 10), 4);
  const scaled = size / 1024 ** power;
  return `${scaled.toFixed(power && scaled < 100 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power] ?? ""}`;
}

export function duration(seconds: number): string {
  if (seconds < 60) return `${Math.max(Math.floor(seconds), 0)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 86_400) return `${Math.floor(seconds / 3600)} h ${Math.floor((seconds % 3600) / 60)} min`;
  return counted(Math.floor(seconds / 86_400), "day");
}

const BRIEF = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
const EXACT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

/** In the reader's own time zone. */
export function moment(iso: string, exact: boolean): string {
  const date = new Date(iso);
  return Number.isNaN(date.getTime()) ? "unknown" : (exact ? EXACT : BRIEF).format(date);
}
