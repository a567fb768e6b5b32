// The API's answers, as far as the pages use them. docs/api.md says what the fields mean.

/** @typedef {{ hits: number, stale: number, misses: number, bypassed: number, local: number }} Counts */

/**
 * @typedef {object} Status
 * @property {string} version
 * @property {number} pid
 * @property {number} uptime_seconds
 * @property {string[]} listen
 * @property {string[]} listen_tls
 * @property {number} connections
 * @property {Counts & { total: number, reasons: Record<string, number> }} requests
 * @property {Record<"10" | "100" | "1000", number | null>} hit_ratio
 * @property {Usage} cache
 * @property {{ waiting: number, stored: number }} refills
 * @property {{ same: number, changed: number, random: number, inconclusive: number }} audits
 * @property {{ limit: number, resident: number | null, work: number, max_work: number }} memory
 * @property {Pool[]} pools
 * @property {Queue[]} queues
 * @property {Certificate[]} certificates
 * @property {Cluster | null} [cluster]
 */

/**
 * @typedef {{ entries: number, bytes: number, max_bytes: number, disk_entries: number, disk_bytes: number,
 *   max_disk_bytes: number, disk_fault: string | null }} Usage
 * @typedef {{ name: string, servers: Server[], queued: number, demand: Demand,
 *   refusals: { queue_full: number, queue_timeout: number, queue_too_long: number, no_server: number } }} Pool
 * @typedef {{ kind: string, requests: number, seconds: number }} UrlTime
 * @typedef {{ overloaded: boolean, overloads: number, overloaded_seconds: number, seconds_since_overload: number | null,
 *   classes: { name: string, queued: number, requests: number, seconds: number, refused: number }[],
 *   urls: UrlTime[], url_shapes: UrlTime[],
 *   challenges: { cookie_sent: number, cookie_passed: number, work_sent: number, work_passed: number } }} Demand
 * @typedef {{ name: string, address: string, state: string, error: string | null, weight: number, usual_weight: number,
 *   active: number, requests: number, connections: number, failures: number,
 *   current: { request: string, milliseconds: number }[] }} Server
 * @typedef {{ name: string, queued: number, running: number, done: number, failed: number, paused_seconds: number }} Queue
 * @typedef {{ hosts: string[], source: string, expires: string | null, error: string | null }} Certificate
 */

/**
 * @typedef {{ server_crashes: number, crews: WorkerGroup[], nodes?: { own: Machine, machines: Machine[] } | null }} Keeper
 * @typedef {{ pool: string, wanted: number, crashes: number, failure: string | null, log: string, workers: Worker[] }} WorkerGroup
 * @typedef {{ name: string, pid: number, state: string, address: string | null, uptime_seconds: number, requests: number,
 *   memory: number | null, details: { state?: string } | null }} Worker
 * @typedef {{ name: string, role: "first" | "front" | "worker", state: string, error: string | null, address: string | null,
 *   workers: number | null, version: string | null, expires: number | null }} Machine
 * @typedef {{ url: string, state: string, error: string | null, uses_cache: boolean, lease_seconds: number, outbox: number,
 *   sent: number, received: number, distrusted: number, views_error: string | null, fronts: Front[] }} Cluster
 * @typedef {{ name: string, is_self: boolean, state: string, behind: number, seen_seconds: number, version: string,
 *   has_same_secret: boolean }} Front
 */

/**
 * @typedef {Counts & { time: number, errors: number, bytes: number, queued: number, active: number,
 *   latency: { p50: number, p90: number, p99: number } | null }} Point
 * @typedef {Counts & { name: string, hosts: string[], pool: string | null, root: string | null, profile: string | null,
 *   errors: number, bytes: number }} Site
 * @typedef {{ time: number, client: string, method: string, host: string, target: string, protocol: string, status: number,
 *   kind: string, reason: string | null, bytes: number, milliseconds: number | null, pool: string | null,
 *   user_agent: string | null, referer: string | null }} LoggedRequest
 */

/**
 * @typedef {{ url: string, verdict: string, outcome: string, reason: string | null, site: string | null, key: string | null,
 *   status: number | null, fetched: boolean, tags: string[], headers: [string, string][],
 *   lifetime: { fresh: number, age: number, grace: number, outage_grace: number } | null,
 *   steps: { topic: string, text: string, causes: string[] }[] }} Explanation
 * @typedef {{ seconds: number, requests: number, application_seconds: number, findings: Finding[] }} Findings
 * @typedef {{ kind: string, title: string, site: string | null, seconds_lost: number, evidence: string[], advice: string,
 *   toml: string | null, place: string | null, risk: string | null }} Finding
 */

/**
 * @typedef {{ urls: Stored[], next: string | null, partial: boolean }} UrlListing
 * @typedef {{ url: string, exact: boolean, status: number, media_type: string | null, bytes: number | null, age: number,
 *   ttl: number, state: "fresh" | "grace" | "expired", variants: number, vary: string, personal: boolean, tags: string[],
 *   tag_count: number }} Stored
 * @typedef {{ id: number, time: number, cause: string, fallback: string | null, hosts: string[], named: string[],
 *   named_count: number, widened: boolean, removed: number, made_stale: number, urls: string[], counted: boolean,
 *   partial: boolean }} Purge
 * @typedef {{ views: number, items: { site: string, item: string, views: number }[],
 *   series: { from: string, views: number }[] }} Views
 */

/**
 * An entry of the menu.
 * @typedef {object} View
 * @property {string} id Its part of the address.
 * @property {string} title
 * @property {string} about
 * @property {string} icon A path to stroke, in a square of 24.
 * @property {(context: Context) => Page} open
 * @property {(status: Status, findings: Findings | undefined) => number} [alarms] How many things there need a look.
 *
 * A view that is open. `draw` is called often, and only what differs reaches the screen.
 * @typedef {object} Page
 * @property {(status: Status, findings: Findings | undefined) => Child} draw
 * @property {() => Child} [tools] Beside the title. They stay when loading fails.
 * @property {() => Child} [filters] Under the title, and they stay too.
 * @property {() => Promise<void>} [load] It has succeeded before `draw` is called, and never runs twice at a time.
 * @property {number} [every] Seconds between loads. One, unless set.
 *
 * @typedef {object} Context
 * @property {URLSearchParams} params
 * @property {boolean} isOwnLink Whether the operator followed a link in the dashboard, and not one that any other site could offer.
 * @property {(changes: Record<string, string>) => void} set Changes `params` and the address, and loads.
 * @property {() => void} redraw
 * @property {() => void} reload
 *
 * @typedef {Node | string | number | null | undefined | false} Leaf
 * @typedef {Leaf | Leaf[] | (Leaf | Leaf[])[]} Child
 */

export {};
