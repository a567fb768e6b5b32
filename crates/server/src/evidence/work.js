// Does the proof of work, puts its numbers into a cookie, and asks for the page again.
// It has a SHA-256 of its own, because the browser's is missing over plain HTTP and is slow for many short texts.
(() => {
  const { seed, parts, zeroBits, cookie, lifetime } = document.currentScript.dataset;

  // The constants are the fractional parts of the roots of the first primes (FIPS 180-4, 4.2.2 and 5.3.3).
  const primes = [];
  for (let number = 2; primes.length < 64; number++) {
    if (primes.every((prime) => number % prime !== 0)) primes.push(number);
  }
  const fraction = (root) => ((root % 1) * 2 ** 32) | 0;
  const initial = Int32Array.from(primes.slice(0, 8), (prime) => fraction(Math.sqrt(prime)));
  const constants = Int32Array.from(primes, (prime) => fraction(Math.cbrt(prime)));
  const words = new Int32Array(64);

  /** The first 32 bits of the SHA-256 of an ASCII text of at most 55 characters. */
  function hashStart(text) {
    words.fill(0, 0, 16);
    for (let at = 0; at <= text.length; at++) {
      words[at >> 2] |= (at < text.length ? text.charCodeAt(at) : 0x80) << (24 - 8 * (at & 3));
    }
    words[15] = text.length * 8;
    for (let at = 16; at < 64; at++) {
      const x = words[at - 15];
      const y = words[at - 2];
      const first = ((x >>> 7) | (x << 25)) ^ ((x >>> 18) | (x << 14)) ^ (x >>> 3);
      const second = ((y >>> 17) | (y << 15)) ^ ((y >>> 19) | (y << 13)) ^ (y >>> 10);
      words[at] = words[at - 16] + first + words[at - 7] + second;
    }
    let a = initial[0], b = initial[1], c = initial[2], d = initial[3];
    let e = initial[4], f = initial[5], g = initial[6], h = initial[7];
    for (let at = 0; at < 64; at++) {
      const ofE = ((e >>> 6) | (e << 26)) ^ ((e >>> 11) | (e << 21)) ^ ((e >>> 25) | (e << 7));
      const ofA = ((a >>> 2) | (a << 30)) ^ ((a >>> 13) | (a << 19)) ^ ((a >>> 22) | (a << 10));
      const sum = (h + ofE + ((e & f) ^ (~e & g)) + constants[at] + words[at]) | 0;
      const majority = (a & b) ^ (a & c) ^ (b & c);
      h = g; g = f; f = e; e = (d + sum) | 0;
      d = c; c = b; b = a; a = (sum + ofA + majority) | 0;
    }
    return (initial[0] + a) | 0;
  }

  const shift = 32 - Number(zeroBits);
  const numbers = [];
  for (let part = 0; part < Number(parts); part++) {
    const start = `${seed}.${part}.`;
    let number = 0;
    while (hashStart(start + number) >>> shift !== 0) number++;
    numbers.push(number);
  }
  const secure = location.protocol === "https:" ? "; Secure" : "";
  document.cookie = `${cookie}=${numbers.join(".")}; Max-Age=${lifetime}; Path=/; SameSite=Lax${secure}`;
  location.reload();
})();
