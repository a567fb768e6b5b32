// Loads data at intervals, one load at a time, and only while the page is visible.

const RETRY_SECONDS = 2;

/** Calls a load function at intervals, and remembers how the last call went. */
export class Poll {
  /** @type {unknown} The error of the last load, if it failed. */
  error;
  /** When a load last succeeded, or zero if none has. */
  loadedAt = 0;
  #load;
  #every;
  #onChange;
  #timer = 0;
  /** @type {"idle" | "loading" | "wanted again" | "stopped"} */
  #state = "idle";

  /**
   * @param {() => Promise<void>} load
   * @param {number} every In seconds.
   * @param {() => void} onChange
   */
  constructor(load, every, onChange) {
    this.#load = load;
    this.#every = every;
    this.#onChange = onChange;
  }

  /** Loads at once, or right after the load that is under way. */
  now() {
    clearTimeout(this.#timer);
    if (this.#state === "loading") this.#state = "wanted again";
    if (this.#state === "idle" && !(document.hidden && this.loadedAt)) this.#run();
  }

  /**
   * Schedules the next load.
   * @param {number} milliseconds
   */
  after(milliseconds) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.now(), milliseconds);
  }

  stop() {
    clearTimeout(this.#timer);
    this.#state = "stopped";
  }

  async #run() {
    this.#state = "loading";
    try {
      await this.#load();
      [this.error, this.loadedAt] = [undefined, Date.now()];
    } catch (error) {
      this.error = error;
    }
    this.#finish();
  }

  #finish() {
    if (this.#state === "stopped") return;
    const seconds = this.#state === "wanted again" ? 0 : this.error ? RETRY_SECONDS : this.#every;
    this.#state = "idle";
    this.after(seconds * 1000);
    this.#onChange();
  }
}
