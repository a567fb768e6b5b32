// Every view, in the menu's order. The first is the one that opens.

import { cache } from "./cache.js";
import { certificates } from "./certificates.js";
import { doctor } from "./doctor.js";
import { explain } from "./explain.js";
import { jobs } from "./jobs.js";
import { nodes } from "./nodes.js";
import { overview } from "./overview.js";
import { pools } from "./pools.js";
import { purges } from "./purges.js";
import { requests } from "./requests.js";
import { sites } from "./sites.js";
import { viewed } from "./viewed.js";

export const MENU = [
  { name: "Watch", views: [overview, requests, purges, sites, viewed] },
  { name: "Understand", views: [doctor, explain] },
  { name: "Run", views: [cache, pools, nodes, jobs, certificates] },
];
