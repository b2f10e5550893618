/** Bounds the memory of deliveries that wait for a stalled store. */
const MAX_BYTES = 64 * 1024 * 1024;
/** A tenant may hold this many times what is still free. Alone it gets four fifths, and a newcomer always finds room. */
const SHARE_OF_FREE = 4;

interface Usage {
  places: number;
  bytes: number;
}

/** The places for verified deliveries in flight, shared so that no tenant can take them all. */
export class Admission {
  readonly #maxPlaces: number;
  readonly #total: Usage = { places: 0, bytes: 0 };
  readonly #byTenant = new Map<string, Usage>();

  constructor(maxPlaces: number) {
    this.#maxPlaces = maxPlaces;
  }

  get isEmpty(): boolean {
    return this.#total.places === 0;
  }

  /** Takes a place, if there is one for this tenant. */
  enter(tenant: string | undefined, bytes: number): boolean {
    const freePlaces = this.#maxPlaces - this.#total.places;
    const freeBytes = MAX_BYTES - this.#total.bytes;
    if (freePlaces <= 0 || freeBytes <= 0) return false;
    const own = tenant === undefined ? undefined : this.#byTenant.get(tenant);
    if (own && (own.places >= SHARE_OF_FREE * freePlaces || own.bytes >= SHARE_OF_FREE * freeBytes))
      return false;
    this.#count(tenant, 1, bytes);
    return true;
  }

  leave(tenant: string | undefined, bytes: number): void {
    this.#count(tenant, -1, -bytes);
  }

  #count(tenant: string | undefined, places: number, bytes: number): void {
    this.#total.places += places;
    this.#total.bytes += bytes;
    if (tenant === undefined) return;
    const own = this.#byTenant.get(tenant) ?? { places: 0, bytes: 0 };
    own.places += places;
    own.bytes += bytes;
    if (own.places > 0) this.#byTenant.set(tenant, own);
    else this.#byTenant.delete(tenant);
  }
}
