/** Lets one loop sleep until something happens. A wake-up while it is not asleep ends its next sleep at once. */
export class Sleeper {
  #woken = false;
  #resume: (() => void) | undefined;

  readonly wake = (): void => {
    this.#woken = true;
    this.#resume?.();
  };

  async sleep(ms: number): Promise<void> {
    if (!this.#woken) {
      let timer: ReturnType<typeof setTimeout> | undefined;
      await new Promise<void>((resolve) => {
        this.#resume = resolve;
        timer = setTimeout(resolve, ms);
      });
      clearTimeout(timer);
      this.#resume = undefined;
    }
    this.#woken = false;
  }
}
