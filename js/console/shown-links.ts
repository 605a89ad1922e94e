/** The node keeps only a hash of a link, so the page keeps new ones, also while another view is open, until it locks. */

export interface ShownLink {
  name: string;
  link: string;
  steward: boolean;
  copied: boolean;
}

export const shownLinks = { kept: [] as ShownLink[] };
