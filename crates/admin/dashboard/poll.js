// Loading something again and again, one load at a time, and only while somebody can see the page.

const RETRY_SECONDS = 2;

export class Poll {
  /** @type {unknown} Of the last load. */
  error;
  /** When one last succeeded, or zero. */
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

  now() {
    clearTimeout(this.#timer);
    if (this.#state === "loading") this.#state = "wanted again";
    if (this.#state === "idle" && !(document.hidden && this.loadedAt)) this.#run();
  }

  /** @param {number} milliseconds */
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
