const PATHS = {
  requests: "M3 13l3-8h12l3 8v6H3zM3 13h5l1.5 2.5h5L16 13h5",
  training: "M4 4v16h16M8 7c1.5 6 4.5 8.5 12 9",
  releases: "M13 4H4v16h9M9 12h12M17 8l4 4-4 4",
  datasets: "M4 6c0-4 16-4 16 0s-16 4-16 0zM4 6v12c0 4 16 4 16 0V6M4 12c0 4 16 4 16 0",
  users: "M9 4a3.5 3.5 0 100 7 3.5 3.5 0 000-7zM2.5 20c0-7 13-7 13 0M16 4.5a3.5 3.5 0 010 6M18.5 15c2 .8 3 2.5 3 5",
  peers: "M9.5 3h5v5h-5zM3 16h5v5H3zM16 16h5v5h-5zM12 8v4M5.5 16v-4h13v4",
  activity: "M3 12h4l3-7 4 14 3-7h4",
  audit: "M6 3h9l4 4v14H6zM9.5 9H12M9.5 13h6M9.5 17h6",
  warning: "M12 4l9.5 16h-19zM12 10v4.5M12 17.2v.1",
  check: "M5 12.5l4.5 4.5L19 7.5",
  lock: "M5 11h14v10H5zM8 11V7.5a4 4 0 018 0V11",
  next: "M9.5 5.5L16 12l-6.5 6.5",
  search: "M10.5 4a6.5 6.5 0 100 13 6.5 6.5 0 000-13zM15.5 15.5L21 21",
  upload: "M12 16V4M7 9l5-5 5 5M4 16v4h16v-4",
  download: "M12 4v12M7 11l5 5 5-5M4 16v4h16v-4",
  info: "M12 3a9 9 0 100 18 9 9 0 000-18zM12 11v5M12 7.8v.1",
  back: "M14.5 5.5L8 12l6.5 6.5",
};

export type IconName = keyof typeof PATHS;

export function Icon({ name }: { name: IconName }) {
  return (
    <svg class="icon" viewBox="0 0 24 24" aria-hidden="true">
      <path d={PATHS[name]} />
    </svg>
  );
}
